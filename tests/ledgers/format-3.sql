PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE acceptances (decision INTEGER PRIMARY KEY, data TEXT NOT NULL);
INSERT INTO "acceptances" VALUES(1,'{"decision":1,"alarms":[1],"causes":{"5df8cbf379480a18":491,"e76ebb9230b8c278":491},"since":3,"through":3,"lasts":true,"taints":true,"clients":["opencode"]}');
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    state TEXT NOT NULL,
    taints INTEGER NOT NULL,
    client TEXT NOT NULL,
    profile TEXT NOT NULL,
    model TEXT NOT NULL,
    cause TEXT NOT NULL,
    causes TEXT NOT NULL,
    time REAL NOT NULL,
    ended REAL,
    request INTEGER NOT NULL,
    reference INTEGER,
    tokens INTEGER,
    reference_tokens INTEGER,
    runs INTEGER NOT NULL,
    finding TEXT NOT NULL,
    accepted_from TEXT,
    decision INTEGER
);
INSERT INTO "alarms" VALUES(1,'jump','accepted',1,'opencode','','m','5df8cbf379480a18','{"5df8cbf379480a18": 491, "e76ebb9230b8c278": 491}',1900000005.0,1900000006.0,3,1,798,398,1,'first requests grew from 398 to 798 tokens (+400) at 17:46 on 2030-03-17, run r3.
  ~ base          text with no name in the system prompt, near line 2     +473','firing',1);
CREATE TABLE bodies (request INTEGER PRIMARY KEY, pieces BLOB NOT NULL);
INSERT INTO "bodies" VALUES(1,X'28B52FFD20031900005B315D');
INSERT INTO "bodies" VALUES(2,X'28B52FFD20031900005B325D');
INSERT INTO "bodies" VALUES(3,X'28B52FFD20063100005B332C20315D');
CREATE TABLE cursors (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "cursors" VALUES('analysis',12);
INSERT INTO "cursors" VALUES('analysis summed',12);
INSERT INTO "cursors" VALUES('generation',243069576977914601);
INSERT INTO "cursors" VALUES('rebuild',7);
INSERT INTO "cursors" VALUES('rebuild summed',7);
INSERT INTO "cursors" VALUES('version',3);
INSERT INTO "cursors" VALUES('watch',12);
CREATE TABLE facts (
    seq INTEGER PRIMARY KEY,
    type TEXT NOT NULL,
    subject INTEGER NOT NULL,
    data TEXT NOT NULL,
    hash BLOB NOT NULL
);
INSERT INTO "facts" VALUES(1,'arrival',1,'{"time":1900000001.0,"api":"chat","model":"m","model_asked":"m","tags":{"run":"r1","batch":"b1","task":"t1"},"headers":{"user-agent":"opencode/1.0.0","x-session-id":"s1"},"body_sha256":"a2474408abf5adbb34dbd467152ac774a42648eff54b077cb026e23a294b28d4","body_bytes":805,"output_limit":4}',X'CF3BCDFBD5F48695F7D2C5C02025699A0BBD2CBDE1D81837A0EB14ACEC133CC8');
INSERT INTO "facts" VALUES(2,'launch',1,'{"time":1900000001.0,"model":"m","condition":{"weights_sha256":"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","weights":[],"vocabulary_sha256":null,"tokenizer_path":null,"template_sha256":null,"template_omits":[],"template_repairs":["join_assistant"],"template_cannot":["parallel calls"],"effort_levels":[],"modalities":[],"engine_build":null,"engine_args":[],"engine_config_sha256":null,"device":null,"gpus":[],"gpu_layers":null,"buffers":null,"env":null,"driver":null,"context":65536,"slots":null,"kv_type":null,"sampler":{"temperature":0.6},"sampler_sources":{"temperature":"config"},"mtp":false,"mtp_note":null,"speculation":null,"draft_tokens":null,"lookup":null,"warm_start":null,"upstream":null,"upstream_model":null,"max_output_tokens":null,"pin":null}}',X'F17914D83FD9645BD734D42F056E7790AD8A5521D9876CDE2B2C49B617C21A17');
INSERT INTO "facts" VALUES(3,'ending',1,'{"time":1900000002.0,"outcome":"ok","counts":{"prompt_tokens":400,"cached_tokens":100,"output_tokens":10},"launch":1,"sampler_changes":{},"stop_reason":"end","reply_sha256":"3e0cde42f0b8421a282413120e5380d13f7dd57a717d5857f37bf727b2ce875c","reply_bytes":65}',X'BDA4C33BDB7A85D60D647A78CCE311AC630B3EFB74934E5FAFFF2DC858544109');
INSERT INTO "facts" VALUES(4,'arrival',2,'{"time":1900000003.0,"api":"chat","model":"m","model_asked":"m","tags":{"run":"r2","batch":"b1","task":"t2"},"headers":{"user-agent":"opencode/1.0.0","x-session-id":"s2"},"body_sha256":"bbab775a258ef522462f1a579a27799bc4c5d6a35705471d4134a1ba8f3dd6c0","body_bytes":805,"output_limit":4}',X'E6FAE46BE84B83563B839AFB434A4DB5E32B8123C7153DEDE4FC0BE4D6818265');
INSERT INTO "facts" VALUES(5,'ending',2,'{"time":1900000004.0,"outcome":"ok","counts":{"prompt_tokens":400,"cached_tokens":100,"output_tokens":10},"launch":1,"sampler_changes":{},"stop_reason":"end","reply_sha256":"acf95a734381ca43dba3d9e8e4e4faa281d794f8739d29759ad87898efb1116b","reply_bytes":60}',X'16BB93475BCB7FD9AA905F8E460C663AB239781550F921D13F5FCD1C6D7DB2FB');
INSERT INTO "facts" VALUES(6,'arrival',3,'{"time":1900000005.0,"api":"chat","model":"m","model_asked":"m","tags":{"run":"r3","batch":"b1","task":"t3"},"headers":{"user-agent":"opencode/1.0.0","x-session-id":"s3"},"body_sha256":"a268311742cff37c590c430c4a1996b1ce02fe5504365c50c89b3ea0253f18d1","body_bytes":2624,"output_limit":4}',X'5DB9EBD536D6451648BA34708FCB9F15200BDF9FC92C93F48CDE3DD0B847006D');
INSERT INTO "facts" VALUES(7,'ending',3,'{"time":1900000006.0,"outcome":"ok","counts":{"prompt_tokens":800,"cached_tokens":100,"output_tokens":10},"launch":1,"sampler_changes":{},"stop_reason":"end","reply_sha256":"3e0cde42f0b8421a282413120e5380d13f7dd57a717d5857f37bf727b2ce875c","reply_bytes":65}',X'3AEBA25B013578E244B8A95B2B5416CE77F2929177E371B27002B095A22ABFBD');
INSERT INTO "facts" VALUES(8,'decision',1,'{"time":1900000006.0,"action":"accept","details":{"alarms":[1],"rule":"jump","causes":{"5df8cbf379480a18":491,"e76ebb9230b8c278":491},"taints":true,"since":3,"lasts":true,"clients":["opencode"]}}',X'FFB666E3A2813E13EA140781C2A728CF1071860ED3E42E853766573D4A63C81E');
INSERT INTO "facts" VALUES(9,'score',1,'{"time":1799071711.2927306,"reward":1.0,"request":1,"task":"t1","tags":{"harbor":"1"}}',X'1FA4CFF56EFA0FA58E1C5FE7018355C62A18794C2B19B71BCEF263699EAD8E8E');
INSERT INTO "facts" VALUES(10,'score',2,'{"time":1799071711.2927306,"reward":0.5,"request":2,"task":"t2","tags":{"harbor":"1"}}',X'998610F7435CD6B9CAA7D1C0E0730C498830D91BF0552C1D5B81314F95D483D1');
INSERT INTO "facts" VALUES(11,'score',3,'{"time":1799071711.2927306,"reward":0.0,"trial":"absent","trial_id":"table absent","task":"t4","tags":{"batch":"b1","harbor":"1"},"like":1}',X'5DBD851CC8B18FFAF929333B0617A4E6E684FBE4A96EC5F1751A4DE981908953');
INSERT INTO "facts" VALUES(12,'decision',2,'{"time":1799071711.4567482,"action":"void","details":{"run":2,"why":"a broken image"}}',X'BF79F516B54C99127D871A2211A3647C04FDF7161020243F0F52190A2153A1F2');
CREATE TABLE findings (
    run INTEGER,
    line TEXT, -- or 'request' or 'run', for the rules that need no reference
    opening INTEGER, -- the request that was held to the reference, or 0
    key TEXT,
    request INTEGER NOT NULL,
    source INTEGER NOT NULL, -- the request whose judging found it
    seq INTEGER NOT NULL,
    series TEXT NOT NULL,
    accepted INTEGER,
    data TEXT NOT NULL,
    PRIMARY KEY (run, line, opening, key)
) WITHOUT ROWID;
INSERT INTO "findings" VALUES(3,'["opencode", "", "m", "main"]',3,'jump taint 5df8cbf379480a18',3,3,8,'["opencode", "", "m"]',1,'{"rule":"jump","causes":["5df8cbf379480a18","e76ebb9230b8c278"],"text":"first requests grew from 398 to 798 tokens (+400)","changes":[{"change":"changed","kind":"base","key":"system prompt","name":"system prompt","tokens":473,"server":null,"added":491,"removed":19,"mark":6045615273445893978,"line":2}],"size":491,"tokens":798,"reference_tokens":398,"reference":1,"request":3,"series":["opencode","","m"]}');
CREATE TABLE in_flight (request INTEGER PRIMARY KEY);
CREATE TABLE label_values (label TEXT, value TEXT, PRIMARY KEY (label, value)) WITHOUT ROWID;
CREATE TABLE lines (line TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO "lines" VALUES('["", "", "m", "condition"]');
INSERT INTO "lines" VALUES('["opencode", "", "m", "main"]');
CREATE TABLE links (key BLOB, request INTEGER, PRIMARY KEY (key, request)) WITHOUT ROWID;
INSERT INTO "links" VALUES(X'18B678ABFB9CE2E0BD7D31DF',3);
INSERT INTO "links" VALUES(X'31325E1CB6260FDBEE213060',3);
INSERT INTO "links" VALUES(X'59AB8430CE6C31E811985433',1);
INSERT INTO "links" VALUES(X'5C4BE8A100F314FA68BD9E76',1);
INSERT INTO "links" VALUES(X'6D6C63824C56890054A61EA9',1);
INSERT INTO "links" VALUES(X'6EC99E47ED5526A40D6D2344',3);
INSERT INTO "links" VALUES(X'80E51470DFF12213E2B408D7',1);
INSERT INTO "links" VALUES(X'8D50ED900379DD22A012BFA5',2);
INSERT INTO "links" VALUES(X'8D64EC7ED94D3643E57F993B',3);
INSERT INTO "links" VALUES(X'911502A020E6B5561F4F6F87',2);
INSERT INTO "links" VALUES(X'91662B5DF2666DD7806CD57E',3);
INSERT INTO "links" VALUES(X'9685CAB340C5DBE51A739068',2);
INSERT INTO "links" VALUES(X'9725B1B88EF74FABF2B15090',2);
INSERT INTO "links" VALUES(X'9AD69292849FEA464F579C3C',1);
INSERT INTO "links" VALUES(X'9AD69292849FEA464F579C3C',2);
INSERT INTO "links" VALUES(X'9AD69292849FEA464F579C3C',3);
INSERT INTO "links" VALUES(X'AE9B22DE2FAD94600289C05B',1);
INSERT INTO "links" VALUES(X'B9E13F5EB8EDC87ECC55A5A7',1);
INSERT INTO "links" VALUES(X'B9E13F5EB8EDC87ECC55A5A7',2);
INSERT INTO "links" VALUES(X'B9E13F5EB8EDC87ECC55A5A7',3);
INSERT INTO "links" VALUES(X'DCBB1903633337DA9488D9AB',1);
INSERT INTO "links" VALUES(X'DCE3B518BD9503ABD1FBE2EA',2);
INSERT INTO "links" VALUES(X'E282CABBCC42F87D796D9CF3',1);
INSERT INTO "links" VALUES(X'E7F1C3506A0D2DC69E593023',2);
INSERT INTO "links" VALUES(X'FA193D2FCCCB37BC8E3D74BF',1);
INSERT INTO "links" VALUES(X'FAB4812A974D8D1FF358B507',3);
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    alarm INTEGER NOT NULL,
    state TEXT NOT NULL,
    channel TEXT NOT NULL
, note TEXT);
INSERT INTO "outbox" VALUES(1,1,'firing','log',NULL);
INSERT INTO "outbox" VALUES(2,1,'firing','webhook',NULL);
INSERT INTO "outbox" VALUES(3,1,'accepted','log','Alarm 1 is accepted. The reference has moved.');
INSERT INTO "outbox" VALUES(4,1,'accepted','webhook','Alarm 1 is accepted. The reference has moved.');
CREATE TABLE parts (id INTEGER PRIMARY KEY, identity BLOB NOT NULL UNIQUE, data TEXT NOT NULL);
INSERT INTO "parts" VALUES(1,X'228C1D6635BCEBB3475F079D538C4602','{"kind":"tool","name":"tool0","tokens":95,"digest":"f7ae44440ec1f1c25a4e1f5e003830d6","key":"tool0","stable_digest":"f7ae44440ec1f1c25a4e1f5e003830d6","estimated":true,"sentences":"oQ3DGnvdJSAJAAEAAACjQTXG1AkEZRgAAQAAAJA4nmnDjlJUCQABAAAAbFW513AoWQsYAAEAAADugRj6lbmMW1YAAQAAAdfQgpTnLkx+UwABAAAB1Iz5+MIuEiQ5AAEAAAGhDcMae90lIAkAAQAAAL4wyQOMM4NEGAABAAAAg9B87O8F3VkKAAEAAAChDcMae90lIAkAAQAAAAFhupuBM5B9DgABAAAA"}');
INSERT INTO "parts" VALUES(2,X'1BADAD2941D9272237E003C9687B582F','{"kind":"base","name":"system prompt","tokens":39,"digest":"e6ef4cf473634c0a158c786332cfccd6","key":"system prompt","stable_digest":"6f290d0144a9fd2f8a000d1295bfb4cd","estimated":true,"sentences":"eDB6owmboiZNAAEAAAH5PdQRDmR0SUYAAgAAAQ=="}');
INSERT INTO "parts" VALUES(3,X'65CA87EE7BD2D4522E6B75D931934461','{"kind":"environment","name":"environment","tokens":20,"digest":"afa8bb4eeadf5377b4459fc9e5b4227a","key":"environment","stable_digest":"4334e3bc9caeb829a550950fda875f42","estimated":true,"sentences":"QvG4/CLophUGAAEAAACEkpqWC1CWTBMAAgAAAGmtuR6tQMVVAgACAAAAtIFrq3DjixoOAAMAAAAqCJLd03HBDAcABAAAAA=="}');
INSERT INTO "parts" VALUES(4,X'63920EFC87A817DBF70940F15B1CFC0E','{"kind":"base","name":"skill list","tokens":16,"digest":"410d8c865a59b3afc45f4e561a45ef8c","key":"skill list","stable_digest":"59271510939bfea26f6efc9f89987f12","estimated":true,"sentences":"dl4CwZn7dVIpAAEAAAFizqZZyafVUBMAAgAAAA=="}');
INSERT INTO "parts" VALUES(5,X'6B495CB294DBCEAF3DFE3B7AB6677120','{"kind":"base","name":"skill list","tokens":5,"digest":"982fe5ccd8689c572d1550de6597f5ba","key":"skill list","stable_digest":"982fe5ccd8689c572d1550de6597f5ba","estimated":true,"sentences":"KgiS3dNxwQwUAAEAAAA="}');
INSERT INTO "parts" VALUES(6,X'EEA605018F7CA7B2ABB8092E9E0FF189','{"kind":"task","name":"task","tokens":2,"digest":"59e8a3dea1ba7e0d83e2d0c3e91c2079","key":"task","stable_digest":"59e8a3dea1ba7e0d83e2d0c3e91c2079","estimated":true,"sentences":"//OUZNnQwWIIAAEAAAA="}');
INSERT INTO "parts" VALUES(7,X'E020E48EB34D66711A6EDFC8CDA49AA2','{"kind":"template","name":"template","tokens":223,"digest":"","estimated":true}');
INSERT INTO "parts" VALUES(8,X'24DA96AD85D161AE6310B6C21513317C','{"kind":"task","name":"task","tokens":2,"digest":"e52af37ad911c74d1de07e6d81cf14b5","key":"task","stable_digest":"e52af37ad911c74d1de07e6d81cf14b5","estimated":true,"sentences":"//OUZNnQwWIIAAEAAAA="}');
INSERT INTO "parts" VALUES(9,X'7F2CA93726009C1863542A42C1AABDF9','{"kind":"base","name":"system prompt","tokens":512,"digest":"8e1238c345c9bed090874c434d8763e1","key":"system prompt","stable_digest":"c7f02bb825fefe2563e0dd6d941840eb","estimated":true,"sentences":"eDB6owmboiZNAAEAAAELY3YdzdaKSEsAAgAAATA7UjLXf0NMRgADAAABuVBpM9xiJhNHAAQAAAFIQCCDdOEdMk8ABQAAAaTi/WyLwy0WTwAGAAABL885W9DVxmhEAAcAAAE+ONHrrl5aEU0ACAAAAUbZJJis0+EcUQAJAAABWidrZg9X5lNXAAoAAAHWeHOXQqdzBUgACwAAAbpzPoWAzNduUwAMAAABP64c99nm/lJMAA0AAAHK+GKaDX8GDkcADgAAAX4X0162kBxhVQAPAAABqNye+WIrW2ZVABAAAAHfQAzRYCWZLksAEQAAAWgrqVDQzDJ8TwASAAABR8gY+QEuilRPABMAAAHVgntMmIyfRUkAFAAAAZmGUtyz0PAySgAVAAABDc/uItHGXg5KABYAAAH6VIihuhDVCUcAFwAAAQfp/vXoZH9uTAAYAAABYlRvY4dJJR1RABkAAAE="}');
INSERT INTO "parts" VALUES(10,X'E392EBBE1D5A772F11677749A4DF0590','{"kind":"task","name":"task","tokens":2,"digest":"69f06cdac4356d422c8a1b1411b4ea1b","key":"task","stable_digest":"69f06cdac4356d422c8a1b1411b4ea1b","estimated":true,"sentences":"//OUZNnQwWIIAAEAAAA="}');
INSERT INTO "parts" VALUES(11,X'2D2B31C992BE72F320502CB58F08C11C','{"kind":"template","name":"template","tokens":150,"digest":"","estimated":true}');
CREATE TABLE pieces (id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
INSERT INTO "pieces" VALUES(1,X'A2474408ABF5ADBB34DBD467152AC774',X'28B52FFD6025026D0E00D6DA4C22306DDB068CB03070EDB6C8F7A70D7D969474D7F20F4309E7BACA014B704A030303AA3F00450047004CB52F97C5B3748AE9398CEDA437E9F24DE4DA9BAFFDCEA3CBDCD962AE696CD7AB0D5FE73B35BD59C267BA6882E114C47720F31F740AF4A05310BBD2074D04B91C30020C180103050C8253DEA88E0124A854E12E974E87D06D0B6735B23845B2DAE9BBD4397239AB0B77B92040F28D5C147EAF34DDBE196C5EECDE6B238E54A69DEBF002894D6A5EACE915B9B636F115E3C14413A7E483699246A76898208101853D3F4E314108EC70F6806C21041BB90870EAEAF4D8E65CA72EB118AEF4C677B520BAED98B1E5242C1A0113835310E71D6D87087C26C8916B9BFBD1727DF5BEE9763AC483EEFB0F2E36740AF40743C829A667901359CB85317CF89A847F479E97CB2AF307D69EC577473E202002421464C30779230007DCF5A3194EBCB5C2022CB42D83068D0FB036C8AEC1D555DA334EA4818D15202207CC19B4A882211C1191C166802C0BD1E0F506CF63307E2AEE2D70FD12D28EBC8EE0B280E8516E11488405E26E1162FFB55BA019E03E376803B9038C59FEB378ABB07B31D25598500389EC1A56C0B2780ECECD5E469407721844C128CCABB0605878181A66FCB4DC524F');
INSERT INTO "pieces" VALUES(2,X'BBAB775A258EF522462F1A579A27799B',X'28B52FFD6025026D0E00D6DA4C22306DDB068CB03070EDB6C8F7A70D7D969474D7F20F4309E7BACA014B704A030303AA3F00450047004CB52F97C5B3748AE9398CEDA437E9F24DE4DA9BAFFDCEA3CBDCD962AE696CD7AB0D5FE73B35BD59C267BA6882E114C47720F31F740AF4A05310BBD2074D04B91C30020C180103050C8253DEA88E0124A854E12E974E87D06D0B6735B23845B2DAE9BBD4397239AB0B77B92040F28D5C147EAF34DDBE196C5EECDE6B238E54A69DEBF002894D6A5EACE915B9B636F115E3C14413A7E483699246A76898200102853D3F4E314108EC70F6806C21041BB90870EAEAF4D8E65CA72EB118AEF4C677B520BAED98B1E5242C1A0113835310E71D6D87087C26C8916B9BFBD1727DF5BEE9763AC483EEFB0F2E36740AF40743C829A667901359CB85317CF89A847F479E97CB2AF307D69EC577473E202002421464C30779230007DCF5A3194EBCB5C2022CB42D83068D0FB036C8AEC1D555DA334EA4818D15202207CC19B4A882211C1191C166802C0BD1E0F506CF63307E2AEE2D70FD12D28EBC8EE0B280E8516E11488405E26E1162FFB55BA019E03E376803B9038C59FEB378ABB07B31D25598500389EC1A56C0B2780ECECD5E469407721844C128CCABB0605878181A66FCB4DC524F');
INSERT INTO "pieces" VALUES(3,X'085DCE79CC2BF2073F3AC6487764B733',X'28B52FFD60EB065D16000613321A90256D03685934B9CDE4DA6F8D7CCB460AF3EEA8AD759BDC27072C0028002800C5575DFC050273F02D0D465B853711A9F7BE87E6AB047AC32405011E103DA1544F100310827840EC0709521068D3E1F29553CF1F34CEEF50ABC9FC4D79100E0DF792CB86B8BE9275333E862E686DC11C19DFD1E1C7CC1FBF2B67A45911FAC51B4A0957C85C596164EA7EE2708133D257EA449DF36A78F5BB5AE6A375573611E90B5575E5CAF12B96320D75A58EE11959C7F0CA0DAB812BB782487AC97CE51896721D4333F47904811CA821CF8C2425A5C2300721040D05A21CE50311A0581047358D01646480E3BCA1FE2FAFE9B43FC95B39E4B1850D4CC4923CD9269CC2B04E609A6FEA08A6D8841838AA28AB438B2242C0B5751F233F2A9AA4BCD90660357DBA191DFCC861670D277E467D368DF92C25CFDA724478FC63DDA2102F8BF0F95E4CFCC6FC898A5FACB133440C601524257885F089310ADE22939B1362EB1B7502E9D54900924156A266C293BC8DB6F91C1C9B814040B066421CFF3CEE1CDDE4139362B6343E42AF926A600A419AE7C0F409F1A640A3E5124D21614E7AA01F8360DEF5879569683E68812D09E69FDD5441C8131C4A934E9C8CCF760A161E360704EC68FEDB7FCEAE6EC7D9A31EB44C1C6286EA742EE4E6D19CBCAF88619371FC84CFB2D6D099E9129F214D9C57C58DEB2EBA3B21AD61D44068EB28194C29857E027C9FAEBA08940F839450D66A58C1C0D0F7EE52CE84B71C7386898E69366C0A5A044961826A702EA4D27691F5A86201AE54AC00B38196233ABA5F5EEC50C91B4A59578B2D579BCEDB65C19F2D1C657361CAA12E8E24E7E63245778081241ED3CCCE14BA66DA3F9E2086067144239BAC05D1A8F9616FE8752000A31630DE2B201287A2E632E300A3F5E8A736DA90F9E6D1EB0963346E60ADE36001DF783F2A0516A065A7C22852027CD89B99941568833BBD5F29A5A923F565501C49612435CC2A0A7F10A8BC0DAA');
INSERT INTO "pieces" VALUES(4,X'F2D6C9BBE0379AEAFF4564C7A4CE1051',X'28B52FFD6055019D0B0016984623308DD306405F884D6C209186F91A9A3422F25CC92F0C058DA416F1CDC5C9C1C2C0000440003F003800EB52216B47261FCBEC6DAD7C12140C5D0E1601068B80818205C115EC63DE0022C7ACC2AF4B2B7C58668A8717A2B812E16D859CCC1D9A0FEFC2AF0BC24391A14B9A2457346A58A49384E14A6A6BB7D3130D932450F0A79D422BB6AE4A4F24C616A52B09D772923C314908CD0157E356DEE318BA0834DD6C157137CD3318910177D421F69BD76910D4EBB276FB8F42471D5A6E8EBC0D36EEF4315C0CCA7674E839EAD8C99077CB7586F8FC8A0EE44E27E42C59356416D00513832BA9293EDB0E10074D924393BB75C434319B912DB7C287C6323642C7C7D21309A3758F336BEFD05DC7E69ADE62BAAC755063D8EDB8B209232020024298B51B79290007DCADA30D27746B45168045FB23032C83EC1F5C5E4D27C7EB80F9418B158E73281F20CD32721BDE9EDD1DEE7791DE0D2F5FCB922EEC166801EE6F6CD1236B4D645612138617B02CC33803');
CREATE TABLE readings (request INTEGER PRIMARY KEY, data TEXT NOT NULL, parts BLOB, reasoning_tokens INTEGER);
INSERT INTO "readings" VALUES(1,'{"identity":{"client":"opencode","version":"1.0.0","session":"s1","directory":"/work/project"},"thread":"7aa6540a26fe5e70fe013ce0","system":"cb50deb92c5d625bd2d1022a","opening":"520519e6f007","tools":"6b51caac3305","has_tools":true,"size":310,"last_said":[7,"59e8a3dea1ba7e0d"],"settings":{},"placement":{"run":null,"kind":"first","evidence":"run tag and client id","opens":true}}',X'28B52FFD20155D0000285B312C205D0100228E08',0);
INSERT INTO "readings" VALUES(2,'{"identity":{"client":"opencode","version":"1.0.0","session":"s2","directory":"/work/project"},"thread":"0a0555c34939f308783faacc","system":"cb50deb92c5d625bd2d1022a","opening":"520519e6f007","tools":"6b51caac3305","has_tools":true,"size":310,"last_said":[7,"e52af37ad911c74d"],"settings":{},"marks":["empty"],"placement":{"run":null,"kind":"first","evidence":"run tag and client id","opens":true}}',X'28B52FFD2016850000505B312C20332C202D315D0100728E08',0);
INSERT INTO "readings" VALUES(3,'{"identity":{"client":"opencode","version":"1.0.0","session":"s3","directory":"/work/project"},"thread":"6dd2ec888a1e212d45c58a72","system":"843641298510d6d9645f4a07","opening":"520519e6f007","tools":"6b51caac3305","has_tools":true,"size":2105,"last_said":[7,"69f06cdac4356d42"],"settings":{},"placement":{"run":null,"kind":"first","evidence":"run tag and client id","opens":true}}',X'28B52FFD2016B100005B312C20382C202D362C20312C20312C20352C20315D',0);
CREATE TABLE replies (request INTEGER PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO "replies" VALUES(1,X'28B52FFD20410902007B22726561736F6E696E67223A22222C2274657874223A22446F6E652E222C22746F6F6C5F63616C6C73223A5B5D2C227472756E6361746564223A66616C73657D');
INSERT INTO "replies" VALUES(2,X'28B52FFD203CE101007B22726561736F6E696E67223A22222C2274657874223A22222C22746F6F6C5F63616C6C73223A5B5D2C227472756E6361746564223A66616C73657D');
INSERT INTO "replies" VALUES(3,X'28B52FFD20410902007B22726561736F6E696E67223A22222C2274657874223A22446F6E652E222C22746F6F6C5F63616C6C73223A5B5D2C227472756E6361746564223A66616C73657D');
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
, root INTEGER NOT NULL DEFAULT 0, marks TEXT NOT NULL DEFAULT '');
INSERT INTO "requests" VALUES(1,1900000001.0,1,'first','opencode','m','run tag and client id',NULL,1,NULL,1,'');
INSERT INTO "requests" VALUES(2,1900000003.0,2,'first','opencode','m','run tag and client id',NULL,1,NULL,2,'empty');
INSERT INTO "requests" VALUES(3,1900000005.0,3,'first','opencode','m','run tag and client id',NULL,1,NULL,3,'');
CREATE TABLE rule_settings (decision INTEGER PRIMARY KEY, through INTEGER NOT NULL, data TEXT NOT NULL);
CREATE TABLE runs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
INSERT INTO "runs" VALUES(-3,'absent');
INSERT INTO "runs" VALUES(1,'r1');
INSERT INTO "runs" VALUES(2,'r2');
INSERT INTO "runs" VALUES(3,'r3');
CREATE TABLE samples (metric TEXT, labels TEXT, value REAL NOT NULL, PRIMARY KEY (metric, labels)) WITHOUT ROWID;
INSERT INTO "samples" VALUES('served_alarm_firing','["jump", "opencode", "m", ""]',0.0);
INSERT INTO "samples" VALUES('served_cached_tokens_total','["m", "opencode"]',300.0);
INSERT INTO "samples" VALUES('served_first_request_tokens','["opencode", "m", ""]',800.0);
INSERT INTO "samples" VALUES('served_output_tokens_total','["m", "opencode"]',30.0);
INSERT INTO "samples" VALUES('served_preamble_reference_tokens','["opencode", "m", ""]',798.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "base"]',533.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "environment"]',20.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "example"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "instructions"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "mcp"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "reminder"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "skill"]',0.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "template"]',150.0);
INSERT INTO "samples" VALUES('served_preamble_tokens','["opencode", "m", "", "tool"]',95.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "opencode", "sum"]',1600.0);
INSERT INTO "samples" VALUES('served_prompt_size_tokens','["m", "opencode", 0]',3.0);
INSERT INTO "samples" VALUES('served_prompt_tokens_total','["m", "opencode"]',1600.0);
INSERT INTO "samples" VALUES('served_reasoning_tokens_total','["m", "opencode"]',0.0);
INSERT INTO "samples" VALUES('served_replies_cut_off_total','["m", "opencode", "context"]',0.0);
INSERT INTO "samples" VALUES('served_replies_cut_off_total','["m", "opencode", "output_limit"]',0.0);
INSERT INTO "samples" VALUES('served_reply_marks_total','["m", "opencode", "empty"]',1.0);
INSERT INTO "samples" VALUES('served_reply_marks_total','["m", "opencode", "repeated_call"]',0.0);
INSERT INTO "samples" VALUES('served_reply_marks_total','["m", "opencode", "repetition"]',0.0);
INSERT INTO "samples" VALUES('served_reply_marks_total','["m", "opencode", "unparsed_call"]',0.0);
INSERT INTO "samples" VALUES('served_requests_total','["m", "opencode", "chat", "first", "ok"]',3.0);
INSERT INTO "samples" VALUES('served_room_tokens','["opencode", "m", ""]',64734.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "cut_off"]',0.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "cut_short"]',0.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "empty"]',1.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "finished"]',2.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "overflow"]',0.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "server_error"]',0.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "timed_out"]',0.0);
INSERT INTO "samples" VALUES('served_run_endings','["opencode", "m", "", "unparsed_call"]',0.0);
INSERT INTO "samples" VALUES('served_snapshot_restores_total','["m"]',0.0);
CREATE TABLE scores (run INTEGER PRIMARY KEY, trial TEXT UNIQUE, data TEXT NOT NULL);
INSERT INTO "scores" VALUES(-3,'table absent','{"time":1799071711.2927306,"reward":0.0,"trial":"absent","trial_id":"table absent","task":"t4","tags":{"batch":"b1","harbor":"1"},"like":1}');
INSERT INTO "scores" VALUES(1,NULL,'{"time":1799071711.2927306,"reward":1.0,"request":1,"task":"t1","tags":{"harbor":"1"}}');
INSERT INTO "scores" VALUES(2,NULL,'{"time":1799071711.2927306,"reward":0.5,"request":2,"task":"t2","tags":{"harbor":"1"}}');
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE sightings (request INTEGER, key TEXT, alarm INTEGER, PRIMARY KEY (request, key, alarm)) WITHOUT ROWID;
INSERT INTO "sightings" VALUES(3,'jump taint 5df8cbf379480a18',1);
CREATE TABLE standings (
    line TEXT,
    request INTEGER,
    reference INTEGER NOT NULL,
    tag TEXT,
    mark INTEGER,
    data TEXT NOT NULL,
    PRIMARY KEY (line, request)
) WITHOUT ROWID;
INSERT INTO "standings" VALUES('["", "", "m", "condition"]',1,1,NULL,NULL,'{"request":1,"reference":1}');
INSERT INTO "standings" VALUES('["", "", "m", "condition"]',2,1,NULL,NULL,'{"request":2,"reference":1}');
INSERT INTO "standings" VALUES('["", "", "m", "condition"]',3,1,NULL,NULL,'{"request":3,"reference":1}');
INSERT INTO "standings" VALUES('["opencode", "", "m", "main"]',1,1,'t1',NULL,'{"request":1,"reference":1,"recent":[[1,1]],"task":1,"tokens":398}');
INSERT INTO "standings" VALUES('["opencode", "", "m", "main"]',2,1,'t2',NULL,'{"request":2,"reference":1,"recent":[[1,1],[2,2]],"task":2,"tokens":398,"previous":1}');
INSERT INTO "standings" VALUES('["opencode", "", "m", "main"]',3,1,'t3',NULL,'{"request":3,"reference":1,"recent":[[1,1],[2,2],[3,3]],"task":3,"tokens":798,"expected":398,"growth":400,"previous":2,"step":"~ base          text with no name in the system prompt, near line 2     +473"}');
CREATE TABLE summaries (run INTEGER PRIMARY KEY, series TEXT NOT NULL, ending TEXT, data TEXT NOT NULL);
INSERT INTO "summaries" VALUES(-3,'null',NULL,'{"run":-3,"first":1,"time":1799071711.2927306,"client":"opencode","model":"m","source":"import","tags":{},"gap":"it never reached served","ending":null}');
INSERT INTO "summaries" VALUES(1,'["opencode", "", "m"]','finished','{"run":1,"first":1,"time":1900000001.0,"client":"opencode","model":"m","source":"live","tags":{"run":"r1","batch":"b1","task":"t1"},"gap":null,"ending":"finished","sums":{"requests":1,"compactions":0,"kinds first":1,"outcomes ok":1,"prompt_tokens":400,"cached_tokens":100,"output_tokens":10,"reasoning_tokens":0,"uncounted_requests":0,"tokens_by_kind first":410,"cacheable_tokens":400,"tool_calls":0,"swaps":0,"cut_off":0}}');
INSERT INTO "summaries" VALUES(2,'["opencode", "", "m"]','empty','{"run":2,"first":2,"time":1900000003.0,"client":"opencode","model":"m","source":"live","tags":{"run":"r2","batch":"b1","task":"t2"},"gap":null,"ending":"empty","sums":{"requests":1,"compactions":0,"kinds first":1,"outcomes ok":1,"marks empty":1,"prompt_tokens":400,"cached_tokens":100,"output_tokens":10,"reasoning_tokens":0,"uncounted_requests":0,"tokens_by_kind first":410,"cacheable_tokens":400,"tool_calls":0,"swaps":0,"cut_off":0}}');
INSERT INTO "summaries" VALUES(3,'["opencode", "", "m"]','finished','{"run":3,"first":3,"time":1900000005.0,"client":"opencode","model":"m","source":"live","tags":{"run":"r3","batch":"b1","task":"t3"},"gap":null,"ending":"finished","sums":{"requests":1,"compactions":0,"kinds first":1,"outcomes ok":1,"prompt_tokens":800,"cached_tokens":100,"output_tokens":10,"reasoning_tokens":0,"uncounted_requests":0,"tokens_by_kind first":810,"cacheable_tokens":800,"tool_calls":0,"swaps":0,"cut_off":0}}');
CREATE TABLE tags (key TEXT, value TEXT, at REAL, request INTEGER, PRIMARY KEY (key, value, at, request)) WITHOUT ROWID;
INSERT INTO "tags" VALUES('batch','b1',1900000001.0,1);
INSERT INTO "tags" VALUES('batch','b1',1900000003.0,2);
INSERT INTO "tags" VALUES('batch','b1',1900000005.0,3);
INSERT INTO "tags" VALUES('harbor','1',1900000001.0,1);
INSERT INTO "tags" VALUES('harbor','1',1900000003.0,2);
INSERT INTO "tags" VALUES('run','r1',1900000001.0,1);
INSERT INTO "tags" VALUES('run','r2',1900000003.0,2);
INSERT INTO "tags" VALUES('run','r3',1900000005.0,3);
INSERT INTO "tags" VALUES('task','t1',1900000001.0,1);
INSERT INTO "tags" VALUES('task','t2',1900000003.0,2);
INSERT INTO "tags" VALUES('task','t3',1900000005.0,3);
CREATE TABLE token_counts (key BLOB PRIMARY KEY, tokens INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE voids (run INTEGER PRIMARY KEY, why TEXT NOT NULL);
INSERT INTO "voids" VALUES(2,'a broken image');
CREATE UNIQUE INDEX facts_by_subject ON facts (type, subject);
CREATE INDEX requests_by_run ON requests (run, time);
CREATE INDEX requests_by_time ON requests (time);
CREATE INDEX requests_by_model ON requests (model, time);
CREATE INDEX requests_by_client ON requests (client, time);
CREATE INDEX requests_by_kind ON requests (kind, time);
CREATE INDEX requests_by_parent ON requests (parent) WHERE parent IS NOT NULL;
CREATE INDEX requests_opening ON requests (id) WHERE opens;
CREATE INDEX requests_opening_by_series ON requests (client, model, id) WHERE opens;
CREATE INDEX summaries_by_series ON summaries (series, run);
CREATE INDEX standings_by_request ON standings (request);
CREATE INDEX standings_by_tag ON standings (line, reference, tag) WHERE tag IS NOT NULL;
CREATE INDEX standings_by_mark ON standings (line, reference, mark) WHERE mark IS NOT NULL;
CREATE INDEX findings_by_line ON findings (line, opening);
CREATE INDEX findings_by_request ON findings (request, key);
CREATE INDEX findings_by_source ON findings (source);
CREATE INDEX findings_by_seq ON findings (seq);
CREATE INDEX alarms_by_state ON alarms (state, ended);
CREATE INDEX sightings_by_alarm ON sightings (alarm);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('pieces',4);
INSERT INTO "sqlite_sequence" VALUES('outbox',4);
COMMIT;
