#!/bin/bash
# What scripts/test-systemd runs inside its guest.
set -Eeu
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -u served --no-pager -o cat' ERR

show() { systemctl show served --value -p "$1"; }
logged() { journalctl -u served --no-pager -o cat | grep "$1" >/dev/null; }
soon() { for _ in $(seq 200); do eval "$1" && return; sleep 1; done; false; }
ask() { curl -sSN --fail 127.0.0.1:8080/v1/chat/completions -d "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}], $1}"; }
engines() { grep -lx llama-server /proc/[0-9]*/comm 2>/dev/null | wc -l; }
as_served() { runuser -u served -- /usr/local/bin/served "$@"; }

[ "$(show ActiveState)" = active ]
ask '"max_tokens": 8' | grep -q draft_n
soon 'show StatusText | grep "m loaded"'
curl -sS --fail -H 'authorization: Bearer guest-token' 127.0.0.1:8080/api/requests | grep -q '"outcome":"ok"'
echo "PASSED: started at boot, answered with MTP, and took its token from a credential"

useradd agent
for attempt in "cat /var/lib/served/ledger.db" "rm /var/lib/served/ledger.db" "ls /run/served" "cat /etc/served/served.toml"; do
  if runuser -u agent -- $attempt 2>/dev/null; then false; fi
done
echo "PASSED: another user cannot read or delete the ledger"

as_served check
as_served doctor
as_served unload
as_served load
[ "$(runuser -u served -- /opt/served/current/bin/python -c 'import os, huggingface_hub.constants as hub; print(os.path.realpath(hub.HF_HOME))')" = /var/cache/served/huggingface ]
echo "PASSED: the commands reach the daemon, and see its weights"

say() { curl -sS --fail 127.0.0.1:8080/v1/completions -d "{\"prompt\": \"$(seq -s ' ' "$1" $(($1 + 230)))\", \"max_tokens\": 1}"; }
say 1000 >/dev/null
say 2000 >/dev/null
say 1000 | grep -q '"cached_tokens":[1-9][0-9][0-9]'
curl -sS 127.0.0.1:8080/metrics | grep -q '^served_snapshot_ram_bytes [1-9]'
echo "PASSED: a conversation waited in RAM, inside the sandbox"

pid=$(show MainPID)
echo 'context = 2048' >>/etc/served/served.toml
systemctl reload served
soon 'logged "context 2048"'
[ "$(show MainPID)" = "$pid" ]
echo "PASSED: reloaded"

kill -STOP "$pid"
soon 'logged "Watchdog timeout"'
soon '[ "$(show ActiveState)" = active ] && [ "$(show MainPID)" != "$pid" ]'
ask '"max_tokens": 1' >/dev/null
[ "$(engines)" = 1 ]
echo "PASSED: the watchdog killed a frozen daemon, and it came back with one engine"

ask '"max_tokens": 20, "ignore_eos": true, "stream": true' >/tmp/stream &
soon '[ -s /tmp/stream ]'
systemctl stop served
wait $!
grep -q '"finish_reason":"length"' /tmp/stream
logged "Stopping when"
[ "$(show Result)" = success ]
[ "$(engines)" = 0 ]
journalctl -u served -o cat | as_served verify --log -
as_served backup /var/cache/served/backup
as_served verify --state-dir /var/cache/served/backup
echo "PASSED: stopped after draining a stream"

systemd-analyze verify /etc/systemd/system/served.service
systemd-analyze security served --no-pager | tail -n 1
journalctl -u served --no-pager -o short
echo "ALL PASSED"
