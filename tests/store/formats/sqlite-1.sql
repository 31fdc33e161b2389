-- A conversation as format 1 stored it, left in the middle of its second turn. Never edit this.
PRAGMA page_size = 2048;
PRAGMA application_id = 1094930547;
PRAGMA user_version = 1;
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    user BLOB NOT NULL,
    cwd BLOB NOT NULL,
    updated_at REAL NOT NULL,
    owner TEXT,
    fence INTEGER NOT NULL DEFAULT 0,
    compacted INTEGER NOT NULL DEFAULT 0,
    record BLOB NOT NULL
);
CREATE INDEX by_time ON sessions (updated_at, id);
CREATE INDEX by_user ON sessions (user, updated_at, id);
CREATE INDEX by_cwd ON sessions (cwd, updated_at, id);
CREATE INDEX by_user_and_cwd ON sessions (user, cwd, updated_at, id);
CREATE TABLE entries (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE parts (
    session INTEGER NOT NULL,
    name BLOB NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (session, name)
);
CREATE TABLE letters (id INTEGER PRIMARY KEY, session INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX by_session ON letters (session);
INSERT INTO sessions VALUES (1, CAST('f914cd03775a13b8abefb241' AS BLOB), CAST('' AS BLOB), CAST('/project' AS BLOB), 1798898053.3746877, '4e1948331a862927531d94dc', 2, 5, CAST(printf('%2042s', '') || '{"id":"f914cd03775a13b8abefb241","cwd":"/project","updatedAt":1798898053.3746877,"title":"Everything","titleIsUsers":true,"additionalDirectories":["/tmp"],"systemPrompt":{"mode":"append","content":[{"type":"text","text":"Be brief"}]}}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('details/f914cd03775a13b8abefb241' AS BLOB), CAST(printf('%1239s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"plan_update","plan":{"type":"items","planId":"plan","entries":[{"content":"Step","priority":"medium","status":"pending"}]}}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"available_commands_update","availableCommands":[{"type":"command","name":"hang","description":"Never ends"}]}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"config_option_update","configOptions":[{"type":"select","configId":"model","name":"Model","currentValue":"large","options":[{"value":"small","name":"small"},{"value":"large","name":"large"}]}]}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"session_info_update","title":"Everything"}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"usage_update","used":10,"size":100,"cost":{"amount":0.5,"currency":"USD"}}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"state_update","state":"idle","background":[],"stopReason":"end_turn"}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000000' AS BLOB), CAST(printf('%2088s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"user_message","messageId":"320a4ed0b709abe7a824dca1","content":[{"type":"text","text":"Show everything"}]}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000001' AS BLOB), CAST(printf('%2094s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"agent_thought","messageId":"a468458f83a4dda3657cb596","content":[{"type":"text","text":"Thinking"}]}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000002' AS BLOB), CAST(printf('%2027s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"agent_message","messageId":"2e980f73798df5c06d383d69","content":[{"type":"text","text":"Hello, 日本語 🙂"},{"type":"image","data":"AAAA","mimeType":"image/png"}]}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000003' AS BLOB), CAST(printf('%1761s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"tool_call_update","toolCallId":"e8e1c834f4da7d042f9c8a63","title":"Edit","kind":"edit","status":"completed","content":[{"type":"diff","changes":[{"operation":"add","path":"/project/a.txt","fileType":"text"}],"patch":{"format":"git_patch","text":"diff --git /project/a.txt /project/a.txt\nnew file mode 100644\n--- /dev/null\n+++ /project/a.txt\n@@ -0,0 +1,1 @@\n+new\n"}},{"type":"terminal","terminalId":"1600612e0af50cdbca451c2a"}]}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000004' AS BLOB), CAST(printf('%2042s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"terminal_update","terminalId":"1600612e0af50cdbca451c2a","command":"echo out","cwd":"/project","output":{"data":"b3V0Cg=="},"exitStatus":{"exitCode":0}}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000005' AS BLOB), CAST(printf('%2055s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"subagent_update","sessionId":"737adb56ba7f00a363a005f3","title":"Counter","state":{"state":"idle","background":[],"stopReason":"end_turn"}}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000006' AS BLOB), CAST(printf('%2067s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"compaction_update","compactionId":"8fffce5b47b2ada7301fc749","status":"completed","summary":[{"type":"text","text":"Summary"}]}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/f914cd03775a13b8abefb241/0000000007' AS BLOB), CAST(printf('%2172s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"_weather","rain":true}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('details/737adb56ba7f00a363a005f3' AS BLOB), CAST(printf('%2125s', '') || '{"updates":[{"sessionId":"737adb56ba7f00a363a005f3","update":{"sessionUpdate":"state_update","state":"idle","background":[],"stopReason":"end_turn"}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/737adb56ba7f00a363a005f3/0000000000' AS BLOB), CAST(printf('%1990s', '') || '{"updates":[{"sessionId":"737adb56ba7f00a363a005f3","update":{"sessionUpdate":"session_message","messageId":"8b8f130640cb258544dcd71a","senderSessionId":"f914cd03775a13b8abefb241","recipientSessionId":"737adb56ba7f00a363a005f3","content":[{"type":"text","text":"Count these words"}]}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('item/737adb56ba7f00a363a005f3/0000000001' AS BLOB), CAST(printf('%2091s', '') || '{"updates":[{"sessionId":"737adb56ba7f00a363a005f3","update":{"sessionUpdate":"agent_message","messageId":"c8287c0b8b95f0caed9aaea8","content":[{"type":"text","text":"Three words"}]}}]}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('keys/1' AS BLOB), CAST(printf('%2231s', '') || '{"keys":{"first":"320a4ed0b709abe7a824dca1"}}' AS BLOB));
INSERT INTO parts VALUES (1, CAST('data' AS BLOB), CAST(printf('%2252s', '') || '{"data":"{\"turns\":1}"}' AS BLOB));
INSERT INTO entries VALUES (4294967302, CAST(printf('%1936s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"user_message","messageId":"e6c6ae6c754b60dbac6ed489","content":[{"type":"text","text":"/hang"}]}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"state_update","state":"running","background":[]}}],"keys":{"second":"e6c6ae6c754b60dbac6ed489"}}' AS BLOB));
INSERT INTO entries VALUES (4294967303, CAST(printf('%1782s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"agent_message_chunk","messageId":"de689d8ee700ef7b9b1698b2","content":{"type":"text","text":"Half "}}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"agent_message_chunk","messageId":"de689d8ee700ef7b9b1698b2","content":{"type":"text","text":"done"}}},{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"tool_call_update","toolCallId":"9c05ff702ed12ef8d8d13008","title":"Hang"}}]}' AS BLOB));
INSERT INTO entries VALUES (4294967304, CAST(printf('%2113s', '') || '{"updates":[{"sessionId":"f914cd03775a13b8abefb241","update":{"sessionUpdate":"tool_call_update","toolCallId":"9c05ff702ed12ef8d8d13008","status":"in_progress"}}]}' AS BLOB));
