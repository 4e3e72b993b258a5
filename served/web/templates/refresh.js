async function refresh() {
  let isFresh = false;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(8000), headers: { accept: "text/html" } });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.ok && fresh.querySelector("#now")) {
      document.querySelector("#now").replaceWith(fresh.querySelector("#now"));
      document.title = fresh.title;
      isFresh = true;
    }
  } catch {}
  document.querySelector("#stale").hidden = isFresh;
  if (!isFresh) document.title = "Out of date · served";
  setTimeout(refresh, 5000);
}
setTimeout(refresh, 5000);
