BEGIN TRANSACTION;
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    state TEXT NOT NULL,
    client TEXT NOT NULL,
    profile TEXT NOT NULL,
    model TEXT NOT NULL,
    scope TEXT NOT NULL,
    cause TEXT NOT NULL,
    time REAL NOT NULL,
    ended REAL,
    request INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    reference INTEGER,
    tokens INTEGER,
    reference_tokens INTEGER,
    runs INTEGER NOT NULL DEFAULT 0,
    clean_since INTEGER, -- the first request of a run that may turn out to be clean
    finding TEXT NOT NULL
);
INSERT INTO "alarms" VALUES(1,'jump','firing','opencode','','m','','38ab852a1fe4516a',1.79888267194673562047e+09,NULL,9,9,1,168,146,1,NULL,'first requests grew from 146 to 168 tokens (+22) at 09:37 on 2027-01-02, run run-9.
  + instructions  /home/bench/.claude/CLAUDE.md      +22');
INSERT INTO "alarms" VALUES(2,'jump','accepted','pi','','m','','aef866de1890271a',1.79888267196912360196e+09,1.79888267295461916923e+09,10,10,5,181,160,1,NULL,'first requests grew from 160 to 181 tokens (+21) at 09:37 on 2027-01-02, run run-10.
  + instructions  /home/bench/.pi/agent/AGENTS.md      +20');
CREATE TABLE bodies (request INTEGER PRIMARY KEY, pieces BLOB NOT NULL);
INSERT INTO "bodies" VALUES(1,X'28B52FFD20031900005B315D');
INSERT INTO "bodies" VALUES(3,X'28B52FFD20063100005B342C20315D');
INSERT INTO "bodies" VALUES(5,X'28B52FFD20031900005B385D');
INSERT INTO "bodies" VALUES(7,X'28B52FFD20073900005B31312C20315D');
INSERT INTO "bodies" VALUES(9,X'28B52FFD20042100005B31345D');
INSERT INTO "bodies" VALUES(10,X'28B52FFD20042100005B31355D');
CREATE TABLE changes (id INTEGER PRIMARY KEY, request INTEGER NOT NULL, previous INTEGER NOT NULL, summary TEXT NOT NULL);
INSERT INTO "changes" VALUES(1,9,1,'+ instructions  /home/bench/.claude/CLAUDE.md      +22');
INSERT INTO "changes" VALUES(2,10,5,'+ instructions  /home/bench/.pi/agent/AGENTS.md      +20');
CREATE TABLE cursors (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "cursors" VALUES('analysis',24);
INSERT INTO "cursors" VALUES('published',1);
INSERT INTO "cursors" VALUES('version',1);
INSERT INTO "cursors" VALUES('watch',23);
CREATE TABLE facts (
    seq INTEGER PRIMARY KEY,
    type TEXT NOT NULL,
    subject INTEGER NOT NULL,
    data TEXT NOT NULL,
    hash BLOB NOT NULL
);
INSERT INTO "facts" VALUES(1,'arrival',1,'{"time":1798882671.5721185,"api":"chat","model":"m","model_asked":"m","tags":{"run":"r0","task":"a"},"headers":{"user-agent":"opencode/1.0.0","x-session-id":"db7bff51-a500-4952-a248-897e52ad4d78"},"body_sha256":"9bb885700fdfac4f940110ba00680a9bdb027cedc396c49d8f3b73a8e807601a","body_bytes":611,"stream":true,"output_limit":4}',X'DF5D4F190D55AB2CA647AFE7D863DD5D6C24B003360F5A7BEC1723E989A7C334');
INSERT INTO "facts" VALUES(2,'launch',1,'{"time":1798882671.7852178,"model":"m","condition":{"weights_sha256":"888acad0fc9d000d56763657b5de2c9f2d7decc9542829d73a208d79df61cd2c","weights":[{"role":"model","path":"/srv/bench/m.gguf","sha256":"888acad0fc9d000d56763657b5de2c9f2d7decc9542829d73a208d79df61cd2c","size_bytes":16391552}],"vocabulary_sha256":"ae6a83181746fb7184d70529b44e7710d519e24e4c9df5ab108a3d21ac52d629","tokenizer_path":"/srv/bench/m.gguf","template_sha256":"20f3372396ffb93ac64a4a1d406ad98d655358a15f5c5560c4f78e6f92727286","template_omits":["past_reasoning"],"engine_build":"f5e6915-00b4b6eefba7","engine_args":[],"engine_config_sha256":null,"device":"cpu","gpus":[],"gpu_layers":null,"driver":null,"context":2048,"slots":1,"kv_type":"f16","sampler":{"temperature":0.8,"top_k":40,"top_p":0.95,"min_p":0.05,"typical_p":1.0,"top_n_sigma":-1.0,"repeat_penalty":1.0,"repeat_last_n":64,"presence_penalty":0.0,"frequency_penalty":0.0,"dry_multiplier":0.0,"dry_base":1.75,"dry_allowed_length":2,"dry_penalty_last_n":64,"xtc_probability":0.0,"xtc_threshold":0.1,"dynatemp_range":0.0,"dynatemp_exponent":1.0,"adaptive_target":-1.0,"adaptive_decay":0.9,"mirostat":0,"mirostat_tau":5.0,"mirostat_eta":0.1,"seed":4294967295,"samplers":["penalties","dry","top_n_sigma","top_k","typ_p","top_p","min_p","xtc","temperature"]},"sampler_sources":{"temperature":"engine","top_k":"engine","top_p":"engine","min_p":"engine","typical_p":"engine","top_n_sigma":"engine","repeat_penalty":"engine","repeat_last_n":"engine","presence_penalty":"engine","frequency_penalty":"engine","dry_multiplier":"engine","dry_base":"engine","dry_allowed_length":"engine","dry_penalty_last_n":"engine","xtc_probability":"engine","xtc_threshold":"engine","dynatemp_range":"engine","dynatemp_exponent":"engine","adaptive_target":"engine","adaptive_decay":"engine","mirostat":"engine","mirostat_tau":"engine","mirostat_eta":"engine","seed":"engine","samplers":"engine"},"mtp":true,"mtp_note":null,"speculation":"draft-mtp","draft_tokens":3,"warm_start":true,"upstream":null},"load_seconds":0.239}',X'C82629E2BA330F94968C19924AD6E78C16225605FFB91AA8595AA562218B8180');
INSERT INTO "facts" VALUES(3,'ending',1,'{"time":1798882671.8059247,"outcome":"ok","counts":{"prompt_tokens":152,"cached_tokens":0,"output_tokens":4,"draft_tokens":2,"draft_accepted":2},"status":200,"launch":1,"sampler_changes":{},"queue_seconds":0.21329,"first_token_seconds":0.23298,"decode_seconds":0.00274,"duration_seconds":0.2338}',X'BBB93774FDECE3513D5CF99C86C248B8F2152A2BAFB3E2BE4813F03E69D8CFD2');
INSERT INTO "facts" VALUES(4,'arrival',2,'{"time":1798882671.808292,"api":"chat","model":"m","model_asked":"m","tags":{"run":"r0","task":"a"},"headers":{"user-agent":"opencode/1.0.0","x-session-id":"db7bff51-a500-4952-a248-897e52ad4d78"},"body_sha256":"a201c816e7fb293f22a528610304ee854f44a985f7d1a015a941accb73a45755","body_bytes":820,"output_limit":4}',X'E1482E523D804E4FBCC27C3FA4119B90258CD4D0A51CEA10232C407B575A8B22');
INSERT INTO "facts" VALUES(5,'ending',2,'{"time":1798882671.8200958,"outcome":"ok","counts":{"prompt_tokens":178,"cached_tokens":148,"output_tokens":4,"draft_tokens":2,"draft_accepted":1},"status":200,"launch":1,"sampler_changes":{},"cache_source":"memory","queue_seconds":0.00006,"first_token_seconds":0.00815,"decode_seconds":0.00352,"duration_seconds":0.0118}',X'E9B0F42C5DB1D2CC9C4E780C79105A10053ADD6F0182C0E20FB15163ECD12AFA');
INSERT INTO "facts" VALUES(6,'arrival',3,'{"time":1798882671.8221157,"api":"messages","model":"m","model_asked":"m","tags":{"run":"r1","task":"a"},"headers":{"user-agent":"claude-cli/1.0.0 (external)","x-claude-code-session-id":"642fe9aa-d0c2-4db0-8072-d98b3624ec4a"},"body_sha256":"002b881559b55a26ef9824292c7fed326cc544029af897c62b45b314e72e9846","body_bytes":1086,"stream":true,"output_limit":4,"repairs":["removed the billing block, which changes with the task","messages[1]: system message sent as a user message"],"not_shown":["the billing block"]}',X'B8AD22280A6F9EA282BB68AE3A4690E9AFF87353CFA089F15A35860DD882387A');
INSERT INTO "facts" VALUES(7,'ending',3,'{"time":1798882671.845922,"outcome":"ok","counts":{"prompt_tokens":228,"cached_tokens":0,"output_tokens":4,"draft_tokens":2,"draft_accepted":1},"status":200,"launch":1,"sampler_changes":{},"queue_seconds":0.00005,"first_token_seconds":0.01724,"decode_seconds":0.00566,"duration_seconds":0.0238}',X'EF6B1CA3AA55C1FC138FE100714000C24D1D6E6C99518C93DC0CEB7C5C020EAF');
INSERT INTO "facts" VALUES(8,'arrival',4,'{"time":1798882671.8477585,"api":"messages","model":"m","model_asked":"m","tags":{"run":"r1","task":"a"},"headers":{"user-agent":"claude-cli/1.0.0 (external)","x-claude-code-session-id":"642fe9aa-d0c2-4db0-8072-d98b3624ec4a"},"body_sha256":"a375b59bb0adff889b9dd2dda3b6b34d9968788e500cdb227ce6a6b9449ab305","body_bytes":1294,"output_limit":4,"repairs":["removed the billing block, which changes with the task","messages[1]: system message sent as a user message"],"not_shown":["the billing block"]}',X'3E34445CB53C8F5D9B891819602D900E2DFCA1AA4C807F59294E0CD7FCEC6FAA');
INSERT INTO "facts" VALUES(9,'ending',4,'{"time":1798882671.8618271,"outcome":"ok","counts":{"prompt_tokens":254,"cached_tokens":224,"output_tokens":4,"draft_tokens":3,"draft_accepted":0},"status":200,"launch":1,"sampler_changes":{},"cache_source":"memory","queue_seconds":0.00005,"first_token_seconds":0.00815,"decode_seconds":0.00583,"duration_seconds":0.01407}',X'BFECD34CA75BED42051E286B2498A688BB1602EBAEBB7AF042947746C6D1C78E');
INSERT INTO "facts" VALUES(10,'arrival',5,'{"time":1798882671.8637938,"api":"chat","model":"m","model_asked":"m","tags":{"run":"r2","task":"a"},"headers":{"user-agent":"OpenAI/JS 6.0.0"},"body_sha256":"ad4a395ccfacd78d1c141af71567eb54cda824367fac46cfd04e63a187a484dc","body_bytes":694,"stream":true,"output_limit":4}',X'2E2AB0EF00B8DC398909206B69193B39EBCA87ABDB970B01519CC431ECC6C592');
INSERT INTO "facts" VALUES(11,'ending',5,'{"time":1798882671.8862612,"outcome":"ok","counts":{"prompt_tokens":166,"cached_tokens":0,"output_tokens":4,"draft_tokens":3,"draft_accepted":0},"status":200,"launch":1,"sampler_changes":{},"queue_seconds":0.00005,"first_token_seconds":0.01358,"decode_seconds":0.00792,"duration_seconds":0.02247}',X'2DA823D69594D8014B00552E1B2C817799B50010880448A61ABC84F27D005456');
INSERT INTO "facts" VALUES(12,'arrival',6,'{"time":1798882671.8880486,"api":"chat","model":"m","model_asked":"m","tags":{"run":"r2","task":"a"},"headers":{"user-agent":"OpenAI/JS 6.0.0"},"body_sha256":"ffe2dc463f9a2aaca347750dfdd3e2d7588815a53ce71e6781241874554ef536","body_bytes":903,"output_limit":4}',X'8979820A404837020FEE3C01E290DADCC6AFC418D980EDE8816CF304EF8556AF');
INSERT INTO "facts" VALUES(13,'ending',6,'{"time":1798882671.9008865,"outcome":"ok","counts":{"prompt_tokens":192,"cached_tokens":162,"output_tokens":4,"draft_tokens":3,"draft_accepted":1},"status":200,"launch":1,"sampler_changes":{},"cache_source":"memory","queue_seconds":0.00005,"first_token_seconds":0.00764,"decode_seconds":0.00504,"duration_seconds":0.01284}',X'D9224346DC8E57667CB47DB10D88E2EF929FF72B39054D867AB3E5A58D0CA8FB');
INSERT INTO "facts" VALUES(14,'arrival',7,'{"time":1798882671.9030852,"api":"responses","model":"m","model_asked":"m","tags":{"run":"r3","task":"a"},"headers":{"user-agent":"codex_exec/1.0.0 (Linux)","session-id":"41ced03d-1874-4ae3-a117-c211ea2daf4d","x-codex-turn-metadata":"{\"request_kind\": \"turn\"}"},"body_sha256":"1f17dffa5e18317aa551b3f3de16d8519dc654970a169d7ab486d72431315bbf","body_bytes":1110,"stream":true,"output_limit":4,"repairs":["flattened the tools of namespace extra","input[1]: developer message sent as a user message"],"not_shown":["the web_search tool, which is no function","the description of namespace extra"]}',X'0C7D530650A8D236A707D9D76D73581E2B9B321712DD16C34CC312874F4C8EC7');
INSERT INTO "facts" VALUES(15,'ending',7,'{"time":1798882671.9306488,"outcome":"ok","counts":{"prompt_tokens":199,"cached_tokens":0,"output_tokens":4,"draft_tokens":3,"draft_accepted":0},"status":200,"launch":1,"sampler_changes":{},"queue_seconds":0.00005,"first_token_seconds":0.02406,"decode_seconds":0.008,"duration_seconds":0.02756}',X'F10923ADEBCE75A6FE35930AC6A168044A53992775B76439B566952DEC073487');
INSERT INTO "facts" VALUES(16,'arrival',8,'{"time":1798882671.932723,"api":"responses","model":"m","model_asked":"m","tags":{"run":"r3","task":"a"},"headers":{"user-agent":"codex_exec/1.0.0 (Linux)","session-id":"41ced03d-1874-4ae3-a117-c211ea2daf4d","x-codex-turn-metadata":"{\"request_kind\": \"turn\"}"},"body_sha256":"9ba757a95454c91ab1233556551613fb61499fca18f63882873c895a621ed742","body_bytes":1293,"output_limit":4,"repairs":["flattened the tools of namespace extra","input[1]: developer message sent as a user message"],"not_shown":["the web_search tool, which is no function","the description of namespace extra"]}',X'96179451E726B696F73459624E14E8F753168F3DBEAAF0CD629F11A1BBE87C20');
INSERT INTO "facts" VALUES(17,'ending',8,'{"time":1798882671.9445755,"outcome":"ok","counts":{"prompt_tokens":227,"cached_tokens":195,"output_tokens":4,"draft_tokens":2,"draft_accepted":1},"status":200,"launch":1,"sampler_changes":{},"cache_source":"memory","queue_seconds":0.00005,"first_token_seconds":0.00808,"decode_seconds":0.00368,"duration_seconds":0.01185}',X'EFFD850AA473164E4E30BB19BDA5C95FFA45A40E6EB7E5A44CD0CBAF47F7CB1D');
INSERT INTO "facts" VALUES(18,'arrival',9,'{"time":1798882671.9467356,"api":"chat","model":"m","model_asked":"m","headers":{"user-agent":"opencode/1.0.0","x-session-id":"13c5c503-cf10-44ab-a8f9-f6c640c13c62"},"body_sha256":"3798d1d27c5605e72046e33275c7638d1de9737ba76a4a8a3d4ea24c5abe432d","body_bytes":654,"output_limit":4}',X'7C1FB0FB12ADB37C340067A3E94001F76571CC950D2C17AC58E9A675FD637E45');
INSERT INTO "facts" VALUES(19,'ending',9,'{"time":1798882671.9672976,"outcome":"ok","counts":{"prompt_tokens":174,"cached_tokens":0,"output_tokens":4,"draft_tokens":2,"draft_accepted":2},"status":200,"launch":1,"sampler_changes":{},"queue_seconds":0.00005,"first_token_seconds":0.01665,"decode_seconds":0.00384,"duration_seconds":0.02056}',X'8377FDE741ACF481B4CF330A465C2305A500AFC56494FF89FE05423EBF4266B6');
INSERT INTO "facts" VALUES(20,'arrival',10,'{"time":1798882671.9691236,"api":"chat","model":"m","model_asked":"m","headers":{"user-agent":"OpenAI/JS 6.0.0"},"body_sha256":"a5e11c9cae83c64448e53923a1b47d4a5212a32a15f92545fe91d4eb56ebd957","body_bytes":712,"output_limit":4}',X'BB21188D9396DAB4E43B48DD3A310FE0B915A712A366A2E0446F30AD259D8238');
INSERT INTO "facts" VALUES(21,'ending',10,'{"time":1798882671.9905193,"outcome":"ok","counts":{"prompt_tokens":183,"cached_tokens":0,"output_tokens":4,"draft_tokens":2,"draft_accepted":1},"status":200,"launch":1,"sampler_changes":{},"queue_seconds":0.00004,"first_token_seconds":0.01671,"decode_seconds":0.00461,"duration_seconds":0.02139}',X'6DD24B6F9E2780084F47249089D4765079FE56A1AE9D2924303D367337FBEAE0');
INSERT INTO "facts" VALUES(22,'arrival',11,'{"time":1798882671.9923072,"api":"messages","body_sha256":"021fb596db81e6d02bf3d2586ee3981fe519f275c0ac9ca76bbcf2ebb4097d96","body_bytes":1}',X'13F3C9F22BE5A5ABCB7FE9735675A6111DA2B0126A09629C6A6D6B18E8EFAE72');
INSERT INTO "facts" VALUES(23,'ending',11,'{"time":1798882671.9928873,"outcome":"rejected","counts":{},"status":400,"error":"The body is not valid JSON in UTF-8: Input data was truncated.","duration_seconds":0.00058}',X'8830933D731FF8548C1AD06FBBE337E3C9F192DBDDC4FEF737B24CD1C6589EE3');
INSERT INTO "facts" VALUES(24,'decision',1,'{"time":1798882672.9546192,"action":"accept","details":{"alarms":[2],"rule":"jump","request":10}}',X'7C2F89F82A1A4ABE09BFA3FD9DED254EFB8A3877C54FD603E2FC87D5135CA703');
INSERT INTO "facts" VALUES(25,'decision',2,'{"time":1798882673.0841546,"action":"prune","details":{"before":1798882673.0841546,"through":11,"kept":[1,3,5,7,9,10]}}',X'A1EF1F2A5A9D7F412268E743C2257B843196A1B88291773E044587238F89956C');
CREATE TABLE in_flight (request INTEGER PRIMARY KEY);
CREATE TABLE label_values (label TEXT, value TEXT, PRIMARY KEY (label, value)) WITHOUT ROWID;
INSERT INTO "label_values" VALUES('client','unknown');
CREATE TABLE links (key BLOB, request INTEGER, PRIMARY KEY (key, request)) WITHOUT ROWID;
INSERT INTO "links" VALUES(X'03ECE26B6045E32F6A7C6518',10);
INSERT INTO "links" VALUES(X'0BB83AE0BEF46ABC5D62CBD3',3);
INSERT INTO "links" VALUES(X'0BB83AE0BEF46ABC5D62CBD3',4);
INSERT INTO "links" VALUES(X'0E436795A156B013AC538025',5);
INSERT INTO "links" VALUES(X'1F6822736A8FEB919239473F',3);
INSERT INTO "links" VALUES(X'207D1E42034BF1933E669094',9);
INSERT INTO "links" VALUES(X'22B6CB92E617B2B54A79E1A0',10);
INSERT INTO "links" VALUES(X'274CFFD2AD237639424C7F2A',6);
INSERT INTO "links" VALUES(X'2E7C504AC8D60233233CBAB7',5);
INSERT INTO "links" VALUES(X'37EEAEA92AC25B4A01457A5D',5);
INSERT INTO "links" VALUES(X'3929E3AB39057D62716A7D1C',9);
INSERT INTO "links" VALUES(X'3CB785918076E4F46C27EC1B',5);
INSERT INTO "links" VALUES(X'3CB785918076E4F46C27EC1B',6);
INSERT INTO "links" VALUES(X'46AE02BCAA65E2109D49AE08',7);
INSERT INTO "links" VALUES(X'4BA1C54C857B019D3953E98A',1);
INSERT INTO "links" VALUES(X'4BA1C54C857B019D3953E98A',2);
INSERT INTO "links" VALUES(X'58320E80137FC4F188886D4D',1);
INSERT INTO "links" VALUES(X'5BC28A979B527C3B93B0752E',7);
INSERT INTO "links" VALUES(X'8B33851B1143AF9FCAA6D9B7',5);
INSERT INTO "links" VALUES(X'8B33851B1143AF9FCAA6D9B7',6);
INSERT INTO "links" VALUES(X'9928CBB9D74462EE5EA1082B',8);
INSERT INTO "links" VALUES(X'9CFE5ED8C37C8495F9312BE6',5);
INSERT INTO "links" VALUES(X'A1782AF09B5D36730313EFF4',7);
INSERT INTO "links" VALUES(X'A1782AF09B5D36730313EFF4',8);
INSERT INTO "links" VALUES(X'A1F8D564866E47D8C307D69A',1);
INSERT INTO "links" VALUES(X'AE261E62F51DC84307FB5541',10);
INSERT INTO "links" VALUES(X'B25EEC1ECEDCC88F86651D05',3);
INSERT INTO "links" VALUES(X'B59BA0F48B576D163AB5FC1D',4);
INSERT INTO "links" VALUES(X'BAFB1B20A5B73BD4C7656E01',10);
INSERT INTO "links" VALUES(X'BD08E8692D2BBE812F94C2A0',3);
INSERT INTO "links" VALUES(X'C19E23545DACD3D99BB0244D',7);
INSERT INTO "links" VALUES(X'C19E23545DACD3D99BB0244D',8);
INSERT INTO "links" VALUES(X'C2105BC90E712900A76EE09E',3);
INSERT INTO "links" VALUES(X'C2105BC90E712900A76EE09E',4);
INSERT INTO "links" VALUES(X'C2A8096F32230189261D223A',10);
INSERT INTO "links" VALUES(X'C6461E0B4D0B8A1671DDD409',10);
INSERT INTO "links" VALUES(X'CBCE43F3180212357BB918C9',5);
INSERT INTO "links" VALUES(X'CE915F5E77DEEE9FD5D0A3A7',11);
INSERT INTO "links" VALUES(X'CFC7599B0E57CF1E252CD67C',1);
INSERT INTO "links" VALUES(X'D27833317D2B8E260B198230',9);
INSERT INTO "links" VALUES(X'DFD637C4A22CAA2B7072C3CF',2);
INSERT INTO "links" VALUES(X'E79BC3414F66BA93F389B1A0',9);
INSERT INTO "links" VALUES(X'F39F7F0CE6724E5FD96B81AA',7);
INSERT INTO "links" VALUES(X'FF2C26BA6BA29D5434987FB6',1);
INSERT INTO "links" VALUES(X'FF2C26BA6BA29D5434987FB6',2);
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    alarm INTEGER NOT NULL,
    state TEXT NOT NULL,
    channel TEXT NOT NULL
);
CREATE TABLE parts (id INTEGER PRIMARY KEY, identity BLOB NOT NULL UNIQUE, data TEXT NOT NULL);
INSERT INTO "parts" VALUES(1,X'6C0709DCC2872365B33C3495292C7A88','{"kind":"tool","name":"tool0","tokens":49,"digest":"67a00adf07ce253ed956670d4685c696","key":"tool0","stable_digest":"67a00adf07ce253ed956670d4685c696"}');
INSERT INTO "parts" VALUES(2,X'B9648432E79ADF1553CAE9533DD08CD8','{"kind":"base","name":"system prompt","tokens":25,"digest":"5d1e363bda5c7f62371336bd1d53cb95","key":"system prompt","stable_digest":"49c7fcd86be50f3eb5e96d72551ca7e5"}');
INSERT INTO "parts" VALUES(3,X'401D90EA4543208CC9A8CD4F558C81D5','{"kind":"environment","name":"environment","tokens":32,"digest":"afa8bb4eeadf5377b4459fc9e5b4227a","key":"environment","stable_digest":"4334e3bc9caeb829a550950fda875f42"}');
INSERT INTO "parts" VALUES(4,X'97F8DD0B3C24F7D5B4C7876C50537173','{"kind":"base","name":"skill list","tokens":13,"digest":"410d8c865a59b3afc45f4e561a45ef8c","key":"skill list","stable_digest":"59271510939bfea26f6efc9f89987f12"}');
INSERT INTO "parts" VALUES(5,X'5CA935489F2A3A0C19D4AB8D9CFBF340','{"kind":"base","name":"skill list","tokens":5,"digest":"982fe5ccd8689c572d1550de6597f5ba","key":"skill list","stable_digest":"982fe5ccd8689c572d1550de6597f5ba"}');
INSERT INTO "parts" VALUES(6,X'B17A4ACCECC1E02EB37AE079273F2443','{"kind":"task","name":"task","tokens":6,"digest":"01f4d5275a95361cb60c64e425f36a0f"}');
INSERT INTO "parts" VALUES(7,X'8B3C4EFB08DC64E296FDF40B99105318','{"kind":"template","name":"template","tokens":22,"digest":""}');
INSERT INTO "parts" VALUES(8,X'F4CFA9C1041BA7D54F3773CE3B07154A','{"kind":"history","name":"message 3 (assistant)","tokens":3,"digest":"2ed58b0e5dce74ed9eaad47774076a15"}');
INSERT INTO "parts" VALUES(9,X'E8F3266F52935C574F372203DB83C76A','{"kind":"history","name":"message 4 (tool)","tokens":1,"digest":"2689367b205c16ce32ed4200942b8b8b"}');
INSERT INTO "parts" VALUES(10,X'758AC04D8F1A99ACAB787C3ABFA6CA7A','{"kind":"template","name":"template","tokens":44,"digest":""}');
INSERT INTO "parts" VALUES(11,X'F10F9FA3B93E70BF962DD17A7FACDFB2','{"kind":"base","name":"system prompt","tokens":49,"digest":"4814f34c26c98264b42926bb0453ff3d","key":"system prompt","stable_digest":"91808c4a742ac0049f84d78a3001b466"}');
INSERT INTO "parts" VALUES(12,X'11219A78B47799F1C4CEC11C84E0BA38','{"kind":"reminder","name":"reminder","tokens":11,"digest":"23497f158905401d9ff623804583ade2","key":"reminder","stable_digest":"2b880d2bbbda19fe360d28b38c8d2b14"}');
INSERT INTO "parts" VALUES(13,X'A27EE64A590BA82E4DF627965D1E645B','{"kind":"reminder","name":"reminder","tokens":6,"digest":"8e9092375c38aaf318292b4a54436983","key":"reminder","stable_digest":"8e9092375c38aaf318292b4a54436983"}');
INSERT INTO "parts" VALUES(14,X'A1B614BD303B11D0DA33E9B015203CF8','{"kind":"environment","name":"environment","tokens":20,"digest":"faaa293567bb2bafb06760720f315770","key":"environment","stable_digest":"e631bee0dc6ac42324384e6d03b272f6"}');
INSERT INTO "parts" VALUES(15,X'BAE0F498326AA03BCD5A943A6C8CAD3E','{"kind":"base","name":"agent types","tokens":32,"digest":"c5bc9b4b00bf1ad53ef57ee541ff5a3c","key":"agent types","stable_digest":"a4d4985f88d6e134f90a50c7e44f2373"}');
INSERT INTO "parts" VALUES(16,X'25C4ECB4AD844382137405D1475CF9C6','{"kind":"base","name":"skill list","tokens":7,"digest":"f2d168cf91e1a51cad1840f6bd3c109f","key":"skill list","stable_digest":"c77a1d03a21594f04a3c316eeceec24a"}');
INSERT INTO "parts" VALUES(17,X'9904362D0C49D3B7944944B52F86F4D1','{"kind":"environment","name":"date","tokens":16,"digest":"4e67b47fa6cb8e87402208c192c388de","key":"date","stable_digest":"b171d171c22e15539437cc2fdfce322b"}');
INSERT INTO "parts" VALUES(18,X'FA1F3C1CE7516F0BC8D2345E7C37F9DF','{"kind":"template","name":"template","tokens":32,"digest":""}');
INSERT INTO "parts" VALUES(19,X'4A4F5877312176187916A2AD394A4010','{"kind":"history","name":"message 4 (assistant)","tokens":3,"digest":"2ed58b0e5dce74ed9eaad47774076a15"}');
INSERT INTO "parts" VALUES(20,X'84482D677496E86FA9ACD10A0CC3012E','{"kind":"history","name":"message 5 (tool)","tokens":1,"digest":"2689367b205c16ce32ed4200942b8b8b"}');
INSERT INTO "parts" VALUES(21,X'7D45D97EE13A863B57CDF650DD58C791','{"kind":"template","name":"template","tokens":54,"digest":""}');
INSERT INTO "parts" VALUES(22,X'544186C9303ADDBB55D47C4FA27D8098','{"kind":"base","name":"system prompt","tokens":34,"digest":"cb7213d32a0448766170be80e88ed86d","key":"system prompt","stable_digest":"a13d139eb4d226277486c32e4298df17"}');
INSERT INTO "parts" VALUES(23,X'68264C834495B9E142755EACB4ABA0DD','{"kind":"base","name":"system prompt","tokens":10,"digest":"091a85594869393c2550d7b9911b8ecf","key":"system prompt","stable_digest":"093b3f488caea32ed20890807bd4a431"}');
INSERT INTO "parts" VALUES(24,X'808A6B1A9956B3E1395E61B53921C8E5','{"kind":"base","name":"skill list","tokens":14,"digest":"006efe25121493f5cabb0ae0ee1f23d4","key":"skill list","stable_digest":"69440cff17f476848714ac80a5ad8059"}');
INSERT INTO "parts" VALUES(25,X'4736669EE296E1EB5296B4D66A4C9CA2','{"kind":"base","name":"skill list","tokens":6,"digest":"1a26e5188b8c640e618af736bbedc3a1","key":"skill list","stable_digest":"982fe5ccd8689c572d1550de6597f5ba"}');
INSERT INTO "parts" VALUES(26,X'8DA805CC6113CDB93D42A196DE2FA4F9','{"kind":"environment","name":"environment","tokens":23,"digest":"82ae0dec440b932094dd05959ed249fe","key":"environment","stable_digest":"8c1d19c0853fc0b214b47f19d25ef128"}');
INSERT INTO "parts" VALUES(27,X'9051CD2C7A59B77FC776094C45D4B12F','{"kind":"template","name":"template","tokens":24,"digest":""}');
INSERT INTO "parts" VALUES(28,X'A4F0ED39D5097233EB888E7E1367DE05','{"kind":"template","name":"template","tokens":46,"digest":""}');
INSERT INTO "parts" VALUES(29,X'8DEB0F559F1BCA3FCBF3F5CF64039E96','{"kind":"tool","name":"extra__tool0","tokens":51,"digest":"6480605af20b5e309905866f7e7bcf8e","key":"extra__tool0","stable_digest":"6480605af20b5e309905866f7e7bcf8e"}');
INSERT INTO "parts" VALUES(30,X'BECD2B3113896339244EB3FC6E065C83','{"kind":"base","name":"system prompt","tokens":24,"digest":"1f9540ac613feaa92cc43cadd022c69a","key":"system prompt","stable_digest":"dbbd98b69adcffe3855db7ef6341ec7f"}');
INSERT INTO "parts" VALUES(31,X'8023F9287C4B7ABB6A811114598B365E','{"kind":"base","name":"skill list","tokens":24,"digest":"e948a23bb8ecbcb6f557d3f2efbc97bd","key":"skill list","stable_digest":"41d7592e3b6414bcc9502ff6e25418dc"}');
INSERT INTO "parts" VALUES(32,X'FA589943AE84A9D9BC6A98B5859D1910','{"kind":"base","name":"skill list","tokens":6,"digest":"d5212e11c841aecdf8b215884d4bf51e","key":"skill list","stable_digest":"d5212e11c841aecdf8b215884d4bf51e"}');
INSERT INTO "parts" VALUES(33,X'66EE920E680EEBAF07B7F7DE478B6675','{"kind":"base","name":"permissions instructions","tokens":16,"digest":"a4064801ef3ca9b924449e1aadf5258d","key":"permissions instructions","stable_digest":"a4064801ef3ca9b924449e1aadf5258d"}');
INSERT INTO "parts" VALUES(34,X'3BE8CC05375C6D20683549EF57089DEA','{"kind":"environment","name":"environment","tokens":39,"digest":"ff2afc3e886b2b6dcbaf070d25e2823e","key":"environment","stable_digest":"d2289e06c4a56a4caf201c8610206060"}');
INSERT INTO "parts" VALUES(35,X'4017893EE1E95CFC42894B29D6353AC0','{"kind":"template","name":"template","tokens":33,"digest":""}');
INSERT INTO "parts" VALUES(36,X'6750BC41E50EB49F0FB59350CEB06726','{"kind":"history","name":"message 5 (assistant)","tokens":5,"digest":"ad81f8cd552b1382ac04f2932b674401"}');
INSERT INTO "parts" VALUES(37,X'B4CF1889E8F718176E5334794E11AA95','{"kind":"history","name":"message 6 (tool)","tokens":1,"digest":"2689367b205c16ce32ed4200942b8b8b"}');
INSERT INTO "parts" VALUES(38,X'96AF8D4D28A99DA59E64DA89050160A0','{"kind":"template","name":"template","tokens":55,"digest":""}');
INSERT INTO "parts" VALUES(39,X'04838745B0CC39378F8ABA78D1C8EA21','{"kind":"instructions","name":"/home/bench/.claude/CLAUDE.md","tokens":22,"digest":"39916eb2a6e40e24d55aacf4bb7ba16f","key":"~/.claude/CLAUDE.md","stable_digest":"8f83cd9d461e45db4f1b6af6fe5b9459","path":"/home/bench/.claude/CLAUDE.md","origin":"outside"}');
INSERT INTO "parts" VALUES(40,X'3C822942B6709390C098135644DBDEE3','{"kind":"instructions","name":"/home/bench/.pi/agent/AGENTS.md","tokens":20,"digest":"5be6411ccee20b111157404b253d076a","key":"~/.pi/agent/AGENTS.md","stable_digest":"a18a47a285c3d80aa7b1e6dc00dec60e","path":"/home/bench/.pi/agent/AGENTS.md","origin":"outside"}');
INSERT INTO "parts" VALUES(41,X'98FAEE32C42B082463305D81EE6204D2','{"kind":"task","name":"task","tokens":2,"digest":"053a32f025d58ba6cd785295dfe89c97"}');
INSERT INTO "parts" VALUES(42,X'C6E886F21625DB0F2EBEC1E581F07121','{"kind":"template","name":"template","tokens":25,"digest":""}');
CREATE TABLE pieces (id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
INSERT INTO "pieces" VALUES(1,X'9BB885700FDFAC4F940110BA00680A9B',X'28B52FFD606301BD0B0066D74423308DD306405FC0977B68A561BE8628B52DD19E5D214C4129AB457C737172B030300001380038003E004A0FB135D4DCD33CEF917C5DF3D71D14E93A7E0A1D7FDAD67BF5E1775EA736D73CE153BA89D2F025F13D8CF9A274458AD297A4CED1285102D7E69C0126E6E8C29F4C3717A1BB16D0AA64F165B2DACD2D3A7F2442AB0C7F320891BC4632CDA87E8D2B79A42AEDC4DB956A3F99B553CD9D7CADD01CBFA72F81097B0CB9A29210F8E1148429B488359211E054EC06B2CD89776E029561738B7F0E4674D759298414168D640E1801068C80810206C19795836C7F49919DC2200FD27E90B0A8921E89DBDC909578D87B4BB79B8B80D0BDBEC8D6D6D328F9C26DF81C466499285F12E258934E573854924007282030026210753C44C115E3723F0006DCEDD18693DC5A5FC066A760C044837381C150F92CC8360BD85D5AF8A4664F012903056C03317E253058F3436CEED8C01681F4C846D84002BB8617502D1AC7796445A3B05761665874181A66F8B4DC524F');
INSERT INTO "pieces" VALUES(4,X'7B1AB7654F710C80FBD24566F939C26B',X'28B52FFD608802750F00869F5A2410719C03865DA0162B8D84B3598AC8A740D62B16823C78A89FDCDDDAC59576460000008052004B0050001AA593A883012A361466E7D71175CF2D8833DC831D1B4AA3A09042CCE7DB7A12DF8B0F0A31C847EAE0E502BFB39A0A8A9FCDF84ED5AE7E3532F949FD45A96850F851E6236BCE43C50E052A7E94F728424523FBA879E9C3A5D6F52637B6EEE9971C571D152BCB08F1F4EA23CB7F8FF5DC92342C3B469453D3F8A9645C76E92249C6892BB9A093115EACD073F9E6E85294A8B3FE0F5FB29AA938A1D0EA616D79EEB1303745D956D792E1A83070960267112070063C9DBF2BF20CA8561425147A962F97E77B4E9A120A29B4D3BDE8C5BF09BAE988C66785E4FA636EEB263E644D3FA2AB312B25BD32B6697F9D9C3876546C282FC6B534D7C22821D3772AC45C34958CF0B05996663EA2D6634CD398FED11CC6D65C789777BAF48D100ABDEDE4EAB66E42BD25F973104BEC8D39C14138601CC661041634BA292FB160CC8F7CB41E3320304262183B1FE805B0D6011B36083C743B68B381D878B9DFF3D6009BE7E4C502B2A0CEA3C3061F92586C400A615E0B89B33CD6DAD05D7EB561A8CEEA2582FE94B2809380A9053D2CD364061DC778370B7F1B2E452BC93DB4DD25BEE5D7A6357405AB61581D902281B85B01AD716993208C353F0B4668030C4D502372AB3C01');
INSERT INTO "pieces" VALUES(5,X'EA9C6E3CA1732892045E4A89084FB77D',X'28B52FFD20B6250400C2C7181980A96D46FC6BD22EBB0DF68B3C41894112F2D873154A03F396EDC8EA33A8CE4B407F6C1B8AA3F0CAA0B5D6D0A0B99A25CF5EE75DDCE807C2F2A2313983473D216634C29AFC1F77FA94B8D49938DD6CCE85D80B78050167F0EA28268233C810BB8D010B00430966AA609C3A5675981B421A0D88097795B2E7944D3B0DB476DA01');
INSERT INTO "pieces" VALUES(8,X'AD4A395CCFACD78D1C141AF71567EB54',X'28B52FFD60B6011D0D00161A4B23308DD306401F382DF62292E57D0D4D9A08E3527669507B61DB2DE21FB02323332242103D003D004800F8F41B22E4BD22C6BD328C6CC72659F30FCDBEC5C6DE7ACDC97CD73BEE3D620CADD8CA14364F1817DB4469F892181FC78C50BA2241E94B5AD8302851024E2A6CBC6809C25B61045B850328A30C84AF0FB17534DA37DFFA623B777CE83DEACA346C3E766EE410858F7A33F6113AFD2D72F4A7AF1D35D71FCAD603E74832E18A4A6A8DC697C9B256B8D94096450A1C0B02C72260C021F005FB9AB7E26E84D03050E6E00117C4AD3C89335086D1163E6F7022D749B06DE7B512C211B616738ECFC2A232158CB6BF24E85041A00861FD2039A8921E9ADBDC51D3C4EC6D8511106CB111BABD864FE44F67E4E94BCB558C8D2351BE28CB561A396DD28BB14E57385412636530202002429C45740384609A7139148003EE3E9A88990DC525BAB572019B9DDA407A16C895096A0BEE5D36C80BFEECA25B01528DD346B4DC87B8816111AD0BE35803CC2D80EC263F0DBE46C20984E636707AC1061BDC4AC26650D6318BB60418C37A59A59B648B188C969F4D221A66785A6EA927');
INSERT INTO "pieces" VALUES(11,X'CC2335F318A2F7D7A123BA8F49CACB89',X'28B52FFD6000022D0A0006D43B2250899B0320857D2BF62C49F7678B3E8DC031E3CD4C54536D4E794A2D223166664C0832002D0034006E1ABB1D18197E8F39EA64C442BE89FC266CF10F7C7F9C7930BEC154FF476153E4C088B4D0932ED9909C64447A67A09322017EBEEA8DB051330FFAD0630FE7B2CA9EA3A7FF1CC3C9DE6387B275B32EF23E481F1F21E30B47F6D7BCFAF59B0DEA9CF86725B5725128DD7C8301A8A6E517EA0E6C94C206562451E1432E8A2674DBA0B89A2EA1EF39872E1B161016D2AA7B67600B6A15240782E410309008285FC6A8B5ED09303ECA1161A414266ACBCE45594862F34EC2E81EF9A5562E5F1723E67885FC85696B1F00EBD9095210080D0369CAFE3CB04D1B6748FBEC6F441616585924F0BA4468AF96DB2101D6770E8BA15609981D570854D7550C0AD6A648A191E70AC3F89C5A396BD474096DC0AA0B4E3B367B04B5CA2B4C27');
INSERT INTO "pieces" VALUES(12,X'5B99553F3D14017C463DA30D98AFD6B3',X'28B52FFD6056005D0600C24B231D70B76903E1DA0291A54BDB8F2AF63F2915669CFE5554CBF87EFBE9FF85EB8ADBCC25F822408F40ADD0B16072C8617C3A0A578A65ACB5D61D34B953ABD57C367F11EF794101F1FB0932EEFE08333DA218D2A9D899D9E4934E00A028FBA8321C722FFFC14D4F5007CC5C4A20642C631DA1D3DB0E9A8944831D695B52E0CC9C15D7CBFB68B59A67E6BE067D070117004408A62288CB9EB19BE6F18C955347139D13B5AB0FDB003176949AE6055343B5D1EC6D780D53719C2A2D10001300C17012BC3CA4CCB1B68C01');
INSERT INTO "pieces" VALUES(14,X'3798D1D27C5605E72046E33275C7638D',X'28B52FFD608E01BD0C00A6994C241071DB06CC0816AE1E5AF9BEF663641450AD7983E6C71B84C2E70A8FC5064A55555505333D0044004500EA3CF5B690B545885543EBCF42FD5341F766743F14ED93E05B4AF069E5B0DF3E8CAD6FDDF5660BBFED4B1B13D824FE44313F4AE84851C226B5B38DD246DAC044D431800414400204082003D8BC154306B028B61088EAF4FAC53EC7406F2B0C3696B7BDFE92E144137A2B81A8CE01863EA24E73367CE7AB4C74DBB6262A6CBB8D01670A3A2EE9802BDE2C544B85A122EA3C12D935B2A95C778C6789B1CF21B796D0833A0F7648DD411D163D161422101C1298338A6AEBC13C4B6FC13CDA87C18675B317E5350797026C12EBA1ED8A0C155DD244F33537C5693EFBDDEDEBF50B8B7DEF47EA29F77456D0E55B7C068994A60D6C942271964EE8A0B8A447F3BBA592E09FC68C64780128203002621065F439140003EEF668C3496EAD5CC0B6533538A4C1B9806FA85C0B089985EDAE16B4BBD95340DCC016DB404C6E0982C4BC1F9B761AB05C2078DC083540905D98A21AD92D0273B35A1EC671640547E157616958F0301C66E469B9159E');
INSERT INTO "pieces" VALUES(15,X'A5E11C9CAE83C64448E53923A1B47D4A',X'28B52FFD60C801C50D0066DC5225306F9B034C708C2D096C925E3351C36C42737CB50AFD3E71C19D3E81D6AD70844A0A0A5601430045004F00DB5C42FB5C9E75C23FCA76533CE73A4B83F9A7C56D096D6BE5C397BDDAB1C5A8B99A67CDE945F4BEF7AD77A4C4BBC72A43221B150F698C97543A94A4B251EECF9354460C5BFB0873E931261B8D6635495B87F1D11708D9EB158F1DB2B1CE3A51D44EE9B16427CE8EEA92DF12CD43AB6CE53AF01DF3DD7892D13A5BD9F19D977453F9714AD60AF301E7F644FC260490C700E401200009C8E6AD4FF69E7942600AD631A0B88BA86B6AA105EB2CD09DE5738CE6B4ADC368F1186674AE4571F29C7B923C83589E47FA85475A1E201812140E98DE43CA34B80495816C54DC47AF292E54AA28681B77EC096E7B6BEEF58AC8E3F7256585679364DD26A9B2818D57FC035119D9EC6BBD7692404ABBF75AA563A2A2163EEB8674541464986C28FC7A052C202002621C36F439148003EE1E4DF24C8F7149DF5A7501AB9D9A013D16509E096E0BEE5D36880B426DD155908571DA306F777FDB108605C1BB099CC18791700542BB0D243DE126EB3FA61CA37B18A5C6C302DA09900DEBB14A6B920D62B02D3FBB4424CCE0B4DCE24F');
CREATE TABLE readings (request INTEGER PRIMARY KEY, data TEXT NOT NULL, parts BLOB);
INSERT INTO "readings" VALUES(1,'{"identity":{"client":"opencode","version":"1.0.0","session":"db7bff51-a500-4952-a248-897e52ad4d78","directory":"/work/project"},"thread":"89a957aab67227fe997886f6","system":"dec0b73eab5bc56358a4a6ee","task":"01f4d5275a95361cb60c64e4"}',X'28B52FFD20155D0000285B312C205D0100228E08');
INSERT INTO "readings" VALUES(2,'{"identity":{"client":"opencode","version":"1.0.0","session":"db7bff51-a500-4952-a248-897e52ad4d78","continues":true,"directory":"/work/project"},"thread":"ccdb806703b51db1b74014c7","ancestors":["89a957aab67227fe997886f6"],"last_call":"call_d1772d52e046","system":"dec0b73eab5bc56358a4a6ee"}',X'28B52FFD201B950000605B312C20322C20312C20315D0100768E08');
INSERT INTO "readings" VALUES(3,'{"identity":{"client":"claude-code","version":"1.0.0","session":"642fe9aa-d0c2-4db0-8072-d98b3624ec4a","directory":"/work/project"},"thread":"7aa7a504af56d7aebd9b8e22","system":"4814f34c26c98264b42926bb","task":"d999e7c9b9edcecc46b74013"}',X'28B52FFD2020E50000A05B312C2031302C202C202D372C2038312C20315D020030C928285C');
INSERT INTO "readings" VALUES(4,'{"identity":{"client":"claude-code","version":"1.0.0","session":"642fe9aa-d0c2-4db0-8072-d98b3624ec4a","continues":true,"directory":"/work/project"},"thread":"c520708bfc80983b1d1f597f","ancestors":["7aa7a504af56d7aebd9b8e22"],"last_call":"call_5aeb3301a7a1","system":"4814f34c26c98264b42926bb"}',X'28B52FFD2026150100D05B312C2031302C202C202D372C2038312C20322C20312C20315D020030C928285C');
INSERT INTO "readings" VALUES(5,'{"identity":{"client":"pi","directory":"/work/project"},"thread":"2cf80d5ae4f11bd8451f69d6","system":"3d3bf0fbd4b7543aca000c20","task":"01f4d5275a95361cb60c64e4"}',X'28B52FFD201CB50000805B312C2032312C202D32302C2032315D0100728E0B');
INSERT INTO "readings" VALUES(6,'{"identity":{"client":"pi","continues":true,"directory":"/work/project"},"thread":"12308c4e11cf04a27632001d","ancestors":["2cf80d5ae4f11bd8451f69d6"],"last_call":"call_db8354757fa1","system":"3d3bf0fbd4b7543aca000c20"}',X'28B52FFD2022E50000B05B312C2032312C202D32302C20322C20312C2031395D0100728E0B');
INSERT INTO "readings" VALUES(7,'{"identity":{"client":"codex","version":"1.0.0","session":"41ced03d-1874-4ae3-a117-c211ea2daf4d","directory":"/work/project"},"thread":"1aafbc673c2dd1fb8359d24e","system":"1f9540ac613feaa92cc43cad","task":"01f4d5275a95361cb60c64e4"}',X'28B52FFD201CA50000705B32392C20312D32382C2032395D0100CAAE08');
INSERT INTO "readings" VALUES(8,'{"identity":{"client":"codex","version":"1.0.0","session":"41ced03d-1874-4ae3-a117-c211ea2daf4d","continues":true,"directory":"/work/project"},"thread":"f1954c2b3b5c769fec105853","ancestors":["1aafbc673c2dd1fb8359d24e"],"last_call":"call_36af76dc175c","system":"1f9540ac613feaa92cc43cad"}',X'28B52FFD2022D50000A05B32392C20312D32382C2033302C20312C20315D0100CAAE08');
INSERT INTO "readings" VALUES(9,'{"identity":{"client":"opencode","version":"1.0.0","session":"13c5c503-cf10-44ab-a8f9-f6c640c13c62","directory":"/work/project"},"thread":"2d9e1bc6a9799c40f556d8ad","system":"7c3c35877b65fb1117ea2933","task":"01f4d5275a95361cb60c64e4"}',X'28B52FFD201BAD0000685B312C2033362C202D3335315D02003289717044');
INSERT INTO "readings" VALUES(10,'{"identity":{"client":"pi","directory":"/work/project"},"thread":"892589ffecc6b7c900501462","system":"ddc5d45ed38977e94ede3838","task":"053a32f025d58ba6cd785295"}',X'28B52FFD20200101005B312C2032312C20312C2031372C202D31362C20312C20312C2031352C20315D');
INSERT INTO "readings" VALUES(11,'{"identity":{"client":"unknown"}}',X'28B52FFD20021100005B5D');
CREATE TABLE refs (
    client TEXT,
    profile TEXT,
    model TEXT,
    scope TEXT,
    request INTEGER NOT NULL,
    sibling INTEGER, -- a reference of the same client and profile on another model, which supplies the part names
    latest INTEGER NOT NULL,
    outside TEXT NOT NULL DEFAULT '[]', -- what the series has carried from outside the project since its first run
    PRIMARY KEY (client, profile, model, scope)
) WITHOUT ROWID;
INSERT INTO "refs" VALUES('','','m','condition',1,NULL,1,'[]');
INSERT INTO "refs" VALUES('claude-code','','m','',3,NULL,3,'[]');
INSERT INTO "refs" VALUES('claude-code','','m','task a',3,NULL,3,'[]');
INSERT INTO "refs" VALUES('codex','','m','',7,NULL,7,'[]');
INSERT INTO "refs" VALUES('codex','','m','task a',7,NULL,7,'[]');
INSERT INTO "refs" VALUES('opencode','','m','',1,NULL,9,'[]');
INSERT INTO "refs" VALUES('opencode','','m','files e3b0c44298fc1c149afbf4c8996fb924',9,NULL,9,'["~/.claude/CLAUDE.md"]');
INSERT INTO "refs" VALUES('opencode','','m','task a',1,NULL,1,'[]');
INSERT INTO "refs" VALUES('pi','','m','',10,NULL,10,'[]');
INSERT INTO "refs" VALUES('pi','','m','files e3b0c44298fc1c149afbf4c8996fb924',10,NULL,10,'["~/.pi/agent/AGENTS.md"]');
INSERT INTO "refs" VALUES('pi','','m','task a',5,NULL,5,'[]');
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    run INTEGER NOT NULL,
    kind TEXT NOT NULL,
    client TEXT NOT NULL,
    model TEXT,
    evidence TEXT NOT NULL,
    parent INTEGER,
    opens INTEGER NOT NULL, -- whether its preamble is held to the reference
    miss TEXT
);
INSERT INTO "requests" VALUES(1,1.7988826715721185208e+09,1,'first','opencode','m','run tag and client id',NULL,1,NULL);
INSERT INTO "requests" VALUES(2,1.79888267180829191206e+09,1,'turn','opencode','m','run tag and client id',1,0,NULL);
INSERT INTO "requests" VALUES(3,1.79888267182211565968e+09,3,'first','claude-code','m','run tag and client id',NULL,1,NULL);
INSERT INTO "requests" VALUES(4,1.79888267184775853162e+09,3,'turn','claude-code','m','run tag and client id',3,0,NULL);
INSERT INTO "requests" VALUES(5,1.79888267186379384996e+09,5,'first','pi','m','run tag',NULL,1,NULL);
INSERT INTO "requests" VALUES(6,1.79888267188804864887e+09,5,'turn','pi','m','run tag',5,0,NULL);
INSERT INTO "requests" VALUES(7,1.79888267190308523174e+09,7,'first','codex','m','run tag and client id',NULL,1,NULL);
INSERT INTO "requests" VALUES(8,1.79888267193272304534e+09,7,'turn','codex','m','run tag and client id',7,0,NULL);
INSERT INTO "requests" VALUES(9,1.79888267194673562047e+09,9,'first','opencode','m','client id',NULL,1,NULL);
INSERT INTO "requests" VALUES(10,1.79888267196912360196e+09,10,'first','pi','m','nothing ties it to an earlier request',NULL,1,NULL);
INSERT INTO "requests" VALUES(11,1.79888267199230718609e+09,11,'unknown','unknown',NULL,'nothing ties it to an earlier request; it has no messages',NULL,0,NULL);
CREATE TABLE runs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
INSERT INTO "runs" VALUES(1,'r0');
INSERT INTO "runs" VALUES(3,'r1');
INSERT INTO "runs" VALUES(5,'r2');
INSERT INTO "runs" VALUES(7,'r3');
INSERT INTO "runs" VALUES(9,'run-9');
INSERT INTO "runs" VALUES(10,'run-10');
INSERT INTO "runs" VALUES(11,'run-11');
CREATE TABLE samples (metric TEXT, labels TEXT, value REAL NOT NULL, PRIMARY KEY (metric, labels)) WITHOUT ROWID;
INSERT INTO "samples" VALUES('served_alarm_firing','["jump", "claude-code", "m", ""]',0.0);
INSERT INTO "samples" VALUES('served_alarm_firing','["jump", "codex", "m", ""]',0.0);
INSERT INTO "samples" VALUES('served_alarm_firing','["jump", "opencode", "m", ""]',1.0);
INSERT INTO "samples" VALUES('served_alarm_firing','["jump", "pi", "m", ""]',0.0);
INSERT INTO "samples" VALUES('served_cached_tokens_total','["m", "claude-code"]',224.0);
INSERT INTO "samples" VALUES('served_cached_tokens_total','["m", "codex"]',195.0);
INSERT INTO "samples" VALUES('served_cached_tokens_total','["m", "opencode"]',148.0);
INSERT INTO "samples" VALUES('served_cached_tokens_total','["m", "pi"]',162.0);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "claude-code", "sum"]',1.04461509555182465195e+03);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "claude-code", 15]',2.0);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "codex", "sum"]',1.19021739130434775683e+03);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "codex", 14]',1.0);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "codex", 16]',1.0);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "opencode", "sum"]',2.72841323822163212757e+03);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "opencode", 15]',1.0);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "opencode", 16]',2.0);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "pi", "sum"]',1.62478519311491095321e+03);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "pi", 14]',1.0);
INSERT INTO "samples" VALUES('served_decode_tokens_per_second','["m", "pi", 15]',2.0);
INSERT INTO "samples" VALUES('served_draft_accepted_tokens_total','["m"]',9.0);
INSERT INTO "samples" VALUES('served_draft_tokens_total','["m"]',24.0);
INSERT INTO "samples" VALUES('served_first_request_tokens','["claude-code", "m", ""]',228.0);
INSERT INTO "samples" VALUES('served_first_request_tokens','["codex", "m", ""]',199.0);
INSERT INTO "samples" VALUES('served_first_request_tokens','["opencode", "m", ""]',174.0);
INSERT INTO "samples" VALUES('served_first_request_tokens','["pi", "m", ""]',183.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "claude-code", "sum"]',2.53899999999999959054e-02);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "claude-code", 0]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "claude-code", 1]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "codex", "sum"]',0.03214);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "codex", 0]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "codex", 1]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "opencode", "sum"]',0.25778);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "opencode", 0]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "opencode", 1]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "opencode", 4]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "pi", "sum"]',0.03793);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "pi", 0]',1.0);
INSERT INTO "samples" VALUES('served_first_token_seconds','["m", "pi", 1]',2.0);
INSERT INTO "samples" VALUES('served_model_load_seconds','["m", "sum"]',0.239);
INSERT INTO "samples" VALUES('served_model_load_seconds','["m", 4]',1.0);
INSERT INTO "samples" VALUES('served_model_loads_total','["m", "start"]',1.0);
INSERT INTO "samples" VALUES('served_model_swaps_total','["m"]',0.0);
INSERT INTO "samples" VALUES('served_output_tokens_total','["m", "claude-code"]',8.0);
INSERT INTO "samples" VALUES('served_output_tokens_total','["m", "codex"]',8.0);
INSERT INTO "samples" VALUES('served_output_tokens_total','["m", "opencode"]',12.0);
INSERT INTO "samples" VALUES('served_output_tokens_total','["m", "pi"]',12.0);
INSERT INTO "samples" VALUES('served_preamble_reference_tokens','["claude-code", "m", ""]',222.0);
INSERT INTO "samples" VALUES('served_preamble_reference_tokens','["codex", "m", ""]',193.0);
INSERT INTO "samples" VALUES('served_preamble_reference_tokens','["opencode", "m", ""]',146.0);
INSERT INTO "samples" VALUES('served_preamble_reference_tokens','["pi", "m", ""]',181.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "base"]',88.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "environment"]',36.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "instructions"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "mcp"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "reminder"]',17.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "skill"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "template"]',32.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["claude-code", "m", "", "tool"]',49.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "base"]',70.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "environment"]',39.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "instructions"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "mcp"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "reminder"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "skill"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "template"]',33.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["codex", "m", "", "tool"]',51.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "base"]',43.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "environment"]',32.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "instructions"]',22.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "mcp"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "reminder"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "skill"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "template"]',22.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "tool"]',49.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "base"]',64.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "environment"]',23.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "instructions"]',20.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "mcp"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "reminder"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "skill"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "template"]',25.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["pi", "m", "", "tool"]',49.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "claude-code", "sum"]',482.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "claude-code", 0]',2.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "codex", "sum"]',426.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "codex", 0]',2.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "opencode", "sum"]',504.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "opencode", 0]',3.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "pi", "sum"]',541.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "pi", 0]',3.0);
INSERT INTO "samples" VALUES('served_prompt_tokens_total','["m", "claude-code"]',482.0);
INSERT INTO "samples" VALUES('served_prompt_tokens_total','["m", "codex"]',426.0);
INSERT INTO "samples" VALUES('served_prompt_tokens_total','["m", "opencode"]',504.0);
INSERT INTO "samples" VALUES('served_prompt_tokens_total','["m", "pi"]',541.0);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "claude-code", "sum"]',0.0001);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "claude-code", 0]',2.0);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "codex", "sum"]',0.0001);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "codex", 0]',2.0);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "opencode", "sum"]',0.2134);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "opencode", 0]',2.0);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "opencode", 4]',1.0);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "pi", "sum"]',1.4000000000000001484e-04);
INSERT INTO "samples" VALUES('served_queue_seconds','["m", "pi", 0]',3.0);
INSERT INTO "samples" VALUES('served_requests_total','["", "unknown", "messages", "unknown", "rejected"]',1.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "claude-code", "messages", "first", "ok"]',1.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "claude-code", "messages", "turn", "ok"]',1.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "codex", "responses", "first", "ok"]',1.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "codex", "responses", "turn", "ok"]',1.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "opencode", "chat", "first", "ok"]',2.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "opencode", "chat", "turn", "ok"]',1.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "pi", "chat", "first", "ok"]',2.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "pi", "chat", "turn", "ok"]',1.0);
INSERT INTO "samples" VALUES('served_room_tokens','["claude-code", "m", ""]',1822.0);
INSERT INTO "samples" VALUES('served_room_tokens','["codex", "m", ""]',1851.0);
INSERT INTO "samples" VALUES('served_room_tokens','["opencode", "m", ""]',1876.0);
INSERT INTO "samples" VALUES('served_room_tokens','["pi", "m", ""]',1863.0);
INSERT INTO "samples" VALUES('served_snapshot_restores_total','["m"]',0.0);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "settings" VALUES('alarm','{"every_seconds":60.0,"jump_tokens":256,"forbid_text":[],"forbid_paths":[],"min_room":0.25,"max_preamble_tokens":null,"max_run_tokens":null,"off":[],"webhook":null}');
CREATE TABLE sightings (request INTEGER, alarm INTEGER, PRIMARY KEY (request, alarm)) WITHOUT ROWID;
INSERT INTO "sightings" VALUES(9,1);
INSERT INTO "sightings" VALUES(10,2);
CREATE TABLE tags (key TEXT, value TEXT, at REAL, request INTEGER, PRIMARY KEY (key, value, at, request)) WITHOUT ROWID;
INSERT INTO "tags" VALUES('run','r0',1.7988826715721185208e+09,1);
INSERT INTO "tags" VALUES('run','r0',1.79888267180829191206e+09,2);
INSERT INTO "tags" VALUES('run','r1',1.79888267182211565968e+09,3);
INSERT INTO "tags" VALUES('run','r1',1.79888267184775853162e+09,4);
INSERT INTO "tags" VALUES('run','r2',1.79888267186379384996e+09,5);
INSERT INTO "tags" VALUES('run','r2',1.79888267188804864887e+09,6);
INSERT INTO "tags" VALUES('run','r3',1.79888267190308523174e+09,7);
INSERT INTO "tags" VALUES('run','r3',1.79888267193272304534e+09,8);
INSERT INTO "tags" VALUES('task','a',1.7988826715721185208e+09,1);
INSERT INTO "tags" VALUES('task','a',1.79888267180829191206e+09,2);
INSERT INTO "tags" VALUES('task','a',1.79888267182211565968e+09,3);
INSERT INTO "tags" VALUES('task','a',1.79888267184775853162e+09,4);
INSERT INTO "tags" VALUES('task','a',1.79888267186379384996e+09,5);
INSERT INTO "tags" VALUES('task','a',1.79888267188804864887e+09,6);
INSERT INTO "tags" VALUES('task','a',1.79888267190308523174e+09,7);
INSERT INTO "tags" VALUES('task','a',1.79888267193272304534e+09,8);
CREATE TABLE token_counts (key BLOB PRIMARY KEY, tokens INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "token_counts" VALUES(X'01C30F77C5CDFAC6EECD042C5A7E603E',6);
INSERT INTO "token_counts" VALUES(X'106AEEEED79C3BD11A42324A4D4770BC',24);
INSERT INTO "token_counts" VALUES(X'27B7FF7A611EB41F6A0E64CB42674A11',6);
INSERT INTO "token_counts" VALUES(X'2AC44DBD1FA1A4E942C28B5A775818AC',39);
INSERT INTO "token_counts" VALUES(X'309C97939D148F4721F6C9FAFDB7C455',20);
INSERT INTO "token_counts" VALUES(X'335D460990F8773D11DDF21365CE8957',32);
INSERT INTO "token_counts" VALUES(X'36B223C181A4D212CD50AA9508ADA46D',24);
INSERT INTO "token_counts" VALUES(X'3707B7FB5596C3D9FA9FD661E3A118AC',5);
INSERT INTO "token_counts" VALUES(X'46625A764F88137A764FFA686AC618E7',13);
INSERT INTO "token_counts" VALUES(X'46EC911433D70C5B8208FE69A625AD50',34);
INSERT INTO "token_counts" VALUES(X'481510B8F57D06B7960DA5AA8AA66FAE',10);
INSERT INTO "token_counts" VALUES(X'57A5242821F71D9BEFA5D197888E20EE',6);
INSERT INTO "token_counts" VALUES(X'5CBDE1123D01B8585499CEA643D2AED8',7);
INSERT INTO "token_counts" VALUES(X'5CD9A24AC354E303008FBACA5EBFB037',5);
INSERT INTO "token_counts" VALUES(X'6AFD2B28043EC64A0D8C4D50F33F1742',11);
INSERT INTO "token_counts" VALUES(X'737C1D7D28710C8E988672E58D0387CE',16);
INSERT INTO "token_counts" VALUES(X'821BFA6B829DE494A97811C87F359D3F',23);
INSERT INTO "token_counts" VALUES(X'8A181CA90DE7D423337A7C9A3CA6E723',51);
INSERT INTO "token_counts" VALUES(X'8A7DA7D9C4FB5355E57603FEC33B4242',49);
INSERT INTO "token_counts" VALUES(X'B07FEA820C31121A71544DD8ACE3198E',3);
INSERT INTO "token_counts" VALUES(X'C102CBD789706BD6DFA7FA109D685B3A',16);
INSERT INTO "token_counts" VALUES(X'C16D93985208AAECF50AEF0A83C9DD77',14);
INSERT INTO "token_counts" VALUES(X'C4402F41535AC57B8AB2C4BEF0895807',25);
INSERT INTO "token_counts" VALUES(X'D116355097B9FB43B837C77FBBB59009',6);
INSERT INTO "token_counts" VALUES(X'D120302FAC67568FF7E53C1ACBBBED6E',49);
INSERT INTO "token_counts" VALUES(X'DB176E06556FA2C52CEF54010409BDDE',32);
INSERT INTO "token_counts" VALUES(X'DB4C48867F047D9585D51313EBD16471',1);
INSERT INTO "token_counts" VALUES(X'F7821B2A3F83376BE48D748218F65C1C',20);
INSERT INTO "token_counts" VALUES(X'FD21DCDCC111001685E9A55790E1BFEE',22);
INSERT INTO "token_counts" VALUES(X'FD8899F301E7AE4B601DF20BA1E6ED45',2);
CREATE UNIQUE INDEX facts_by_subject ON facts (type, subject);
CREATE INDEX requests_by_run ON requests (run, time);
CREATE INDEX requests_by_time ON requests (time);
CREATE INDEX requests_by_model ON requests (model, time);
CREATE INDEX requests_by_client ON requests (client, time);
CREATE INDEX requests_by_kind ON requests (kind, time);
CREATE INDEX requests_by_parent ON requests (parent) WHERE parent IS NOT NULL;
CREATE INDEX requests_opening ON requests (id) WHERE opens;
CREATE INDEX alarms_by_series ON alarms (state, client, profile, model);
CREATE INDEX alarms_by_cause ON alarms (cause, state);
CREATE INDEX alarms_by_request ON alarms (request);
CREATE INDEX changes_by_request ON changes (request);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('pieces',16);
INSERT INTO "sqlite_sequence" VALUES('outbox',6);
COMMIT;
PRAGMA user_version = 1;
