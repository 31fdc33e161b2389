-- A conversation as format 1 stored it, left in the middle of its second turn. Never edit this.
CREATE TABLE antiphon_format AS SELECT 1 AS version;
CREATE SEQUENCE antiphon_fences;
CREATE TABLE antiphon_sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id bytea NOT NULL UNIQUE,
    username bytea NOT NULL,
    cwd bytea NOT NULL,
    updated_at float8 NOT NULL,
    owner bigint,
    fence bigint NOT NULL DEFAULT nextval('antiphon_fences'),
    position bigint NOT NULL DEFAULT 0,
    compacted bigint NOT NULL DEFAULT 0,
    record bytea NOT NULL
);
CREATE INDEX ON antiphon_sessions (updated_at, id);
CREATE INDEX ON antiphon_sessions (sha256(username), updated_at, id);
CREATE INDEX ON antiphon_sessions (sha256(cwd), updated_at, id);
CREATE INDEX ON antiphon_sessions (sha256(username), sha256(cwd), updated_at, id);
CREATE TABLE antiphon_entries (
    session bigint REFERENCES antiphon_sessions ON DELETE CASCADE,
    position bigint,
    body bytea NOT NULL,
    PRIMARY KEY (session, position)
);
ALTER TABLE antiphon_entries ALTER body SET STORAGE EXTERNAL;  -- too short-lived to compress
CREATE TABLE antiphon_parts (
    session bigint REFERENCES antiphon_sessions ON DELETE CASCADE,
    name_hash bytea,
    name bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (session, name_hash)
);
CREATE TABLE antiphon_letters (
    session bigint REFERENCES antiphon_sessions ON DELETE CASCADE,
    number bigint GENERATED ALWAYS AS IDENTITY,
    body bytea NOT NULL,
    PRIMARY KEY (session, number)
);
INSERT INTO antiphon_sessions OVERRIDING SYSTEM VALUE VALUES (1, convert_to('df46a5f94b1b3790a9613aff', 'UTF8'), convert_to('', 'UTF8'), convert_to('/project', 'UTF8'), 1798898056.0215635, 3020706664737092826, 2, 7, 4, convert_to('{"id":"df46a5f94b1b3790a9613aff","cwd":"/project","updatedAt":1798898056.0215635,"title":"Everything","titleIsUsers":true,"additionalDirectories":["/tmp"],"systemPrompt":{"mode":"append","content":[{"type":"text","text":"Be brief"}]}}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('details/df46a5f94b1b3790a9613aff', 'UTF8')), convert_to('details/df46a5f94b1b3790a9613aff', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"plan_update","plan":{"type":"items","planId":"plan","entries":[{"content":"Step","priority":"medium","status":"pending"}]}}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"available_commands_update","availableCommands":[{"type":"command","name":"hang","description":"Never ends"}]}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"config_option_update","configOptions":[{"type":"select","configId":"model","name":"Model","currentValue":"large","options":[{"value":"small","name":"small"},{"value":"large","name":"large"}]}]}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"session_info_update","title":"Everything"}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"usage_update","used":10,"size":100,"cost":{"amount":0.5,"currency":"USD"}}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"state_update","state":"idle","background":[],"stopReason":"end_turn"}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000000', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000000', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"user_message","messageId":"c0d864a8ca0f19b4c7d52f91","content":[{"type":"text","text":"Show everything"}]}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000001', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000001', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"agent_thought","messageId":"b02748eccd1f30cfeef51986","content":[{"type":"text","text":"Thinking"}]}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000002', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000002', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"agent_message","messageId":"82ba86108e9178b2981d3a9a","content":[{"type":"text","text":"Hello, 日本語 🙂"},{"type":"image","data":"AAAA","mimeType":"image/png"}]}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000003', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000003', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"tool_call_update","toolCallId":"16bd203bbf494be9b1bf60c4","title":"Edit","kind":"edit","status":"completed","content":[{"type":"diff","changes":[{"operation":"add","path":"/project/a.txt","fileType":"text"}],"patch":{"format":"git_patch","text":"diff --git /project/a.txt /project/a.txt\nnew file mode 100644\n--- /dev/null\n+++ /project/a.txt\n@@ -0,0 +1,1 @@\n+new\n"}},{"type":"terminal","terminalId":"49cdc1853a5aa9ec04dfc0d6"}]}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000004', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000004', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"terminal_update","terminalId":"49cdc1853a5aa9ec04dfc0d6","command":"echo out","cwd":"/project","output":{"data":"b3V0Cg=="},"exitStatus":{"exitCode":0}}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000005', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000005', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"subagent_update","sessionId":"f6c1bd403e87cebe465a23ed","title":"Counter","state":{"state":"idle","background":[],"stopReason":"end_turn"}}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000006', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000006', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"compaction_update","compactionId":"c708b5b179cbe4343dc1b6bd","status":"completed","summary":[{"type":"text","text":"Summary"}]}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/df46a5f94b1b3790a9613aff/0000000007', 'UTF8')), convert_to('item/df46a5f94b1b3790a9613aff/0000000007', 'UTF8'), convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"_weather","rain":true}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('details/f6c1bd403e87cebe465a23ed', 'UTF8')), convert_to('details/f6c1bd403e87cebe465a23ed', 'UTF8'), convert_to('{"updates":[{"sessionId":"f6c1bd403e87cebe465a23ed","update":{"sessionUpdate":"state_update","state":"idle","background":[],"stopReason":"end_turn"}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/f6c1bd403e87cebe465a23ed/0000000000', 'UTF8')), convert_to('item/f6c1bd403e87cebe465a23ed/0000000000', 'UTF8'), convert_to('{"updates":[{"sessionId":"f6c1bd403e87cebe465a23ed","update":{"sessionUpdate":"session_message","messageId":"e340e43656114e0d2549310b","senderSessionId":"df46a5f94b1b3790a9613aff","recipientSessionId":"f6c1bd403e87cebe465a23ed","content":[{"type":"text","text":"Count these words"}]}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('item/f6c1bd403e87cebe465a23ed/0000000001', 'UTF8')), convert_to('item/f6c1bd403e87cebe465a23ed/0000000001', 'UTF8'), convert_to('{"updates":[{"sessionId":"f6c1bd403e87cebe465a23ed","update":{"sessionUpdate":"agent_message","messageId":"8571b1a43344fe937e26bbee","content":[{"type":"text","text":"Three words"}]}}]}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('keys/1', 'UTF8')), convert_to('keys/1', 'UTF8'), convert_to('{"keys":{"first":"c0d864a8ca0f19b4c7d52f91"}}', 'UTF8'));
INSERT INTO antiphon_parts VALUES (1, sha256(convert_to('data', 'UTF8')), convert_to('data', 'UTF8'), convert_to('{"data":"{\"turns\":1}"}', 'UTF8'));
INSERT INTO antiphon_entries VALUES (1, 5, convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"user_message","messageId":"d41d837e8958d1e8f4124c11","content":[{"type":"text","text":"/hang"}]}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"state_update","state":"running","background":[]}}],"keys":{"second":"d41d837e8958d1e8f4124c11"}}', 'UTF8'));
INSERT INTO antiphon_entries VALUES (1, 6, convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"agent_message_chunk","messageId":"bef8a963175a17a6ebb3a793","content":{"type":"text","text":"Half "}}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"agent_message_chunk","messageId":"bef8a963175a17a6ebb3a793","content":{"type":"text","text":"done"}}},{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"tool_call_update","toolCallId":"8d7fbf1c817500ba4a31392c","title":"Hang"}}]}', 'UTF8'));
INSERT INTO antiphon_entries VALUES (1, 7, convert_to('{"updates":[{"sessionId":"df46a5f94b1b3790a9613aff","update":{"sessionUpdate":"tool_call_update","toolCallId":"8d7fbf1c817500ba4a31392c","status":"in_progress"}}]}', 'UTF8'));
SELECT setval('antiphon_fences', 2), setval('antiphon_sessions_key_seq', 1);
