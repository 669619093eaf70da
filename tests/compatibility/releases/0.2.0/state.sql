PRAGMA user_version = 1;
CREATE TABLE migrations (room TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO migrations VALUES ('catalog', 2);
INSERT INTO migrations VALUES ('console', 1);
INSERT INTO migrations VALUES ('deliveries', 1);
INSERT INTO migrations VALUES ('events', 3);
INSERT INTO migrations VALUES ('evidence', 1);
INSERT INTO migrations VALUES ('journals', 1);
INSERT INTO migrations VALUES ('packages.indexes', 1);
INSERT INTO migrations VALUES ('packages.prefixes', 1);
INSERT INTO migrations VALUES ('packages.recipes', 1);
INSERT INTO migrations VALUES ('pins', 1);
INSERT INTO migrations VALUES ('requests', 2);
INSERT INTO migrations VALUES ('rules', 1);
INSERT INTO migrations VALUES ('secrets', 1);
INSERT INTO migrations VALUES ('skills', 1);
INSERT INTO migrations VALUES ('tokens', 2);
INSERT INTO migrations VALUES ('tools', 1);
INSERT INTO migrations VALUES ('trash', 1);
INSERT INTO migrations VALUES ('waiting_adds', 1);
INSERT INTO migrations VALUES ('token_sources', 2);
CREATE TABLE sources (
            position INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order in which sources get mounts
            alias TEXT NOT NULL UNIQUE,
            record TEXT NOT NULL,
            total INTEGER NOT NULL,
            held TEXT NOT NULL,
            has_extras INTEGER NOT NULL,
            error TEXT,
            generation INTEGER NOT NULL,  -- changes when running copies must stop
            revision INTEGER NOT NULL     -- changes with anything
        );
INSERT INTO sources VALUES (1, 'flock', '{"alias":"flock","kind":"command","origin":"command:python3 -c ''\nimport json, os, sys\n\ndef answer(message):\n    state = json.dumps({\"argv\": sys.argv[1:], \"env\": dict(os.environ)})\n    result = {\n        \"initialize\": {\"protocolVersion\": \"2025-11-25\", \"capabilities\": {\"tools\": {}}, \"serverInfo\": {\"name\": \"t\"}},\n        \"tools/list\": {\"tools\": [{\"name\": \"state\", \"inputSchema\": {\"type\": \"object\"}}]},\n        \"tools/call\": {\"content\": [{\"type\": \"text\", \"text\": state}]},\n    }.get(message[\"method\"])\n    reply = {\"result\": result} if result else {\"error\": {\"code\": -32601, \"message\": \"no such method\"}}\n    return json.dumps({\"jsonrpc\": \"2.0\", \"id\": message[\"id\"], **reply})\n\ndef serve():\n    for message in map(json.loads, sys.stdin):\n        if \"id\" in message:\n            print(answer(message), flush=True)\n\nserve()''","identifier":"python3 -c ''\nimport json, os, sys\n\ndef answer(message):\n    state = json.dumps({\"argv\": sys.argv[1:], \"env\": dict(os.environ)})\n    result = {\n        \"initialize\": {\"protocolVersion\": \"2025-11-25\", \"capabilities\": {\"tools\": {}}, \"serverInfo\": {\"name\": \"t\"}},\n        \"tools/list\": {\"tools\": [{\"name\": \"state\", \"inputSchema\": {\"type\": \"object\"}}]},\n        \"tools/call\": {\"content\": [{\"type\": \"text\", \"text\": state}]},\n    }.get(message[\"method\"])\n    reply = {\"result\": result} if result else {\"error\": {\"code\": -32601, \"message\": \"no such method\"}}\n    return json.dumps({\"jsonrpc\": \"2.0\", \"id\": message[\"id\"], **reply})\n\ndef serve():\n    for message in map(json.loads, sys.stdin):\n        if \"id\" in message:\n            print(answer(message), flush=True)\n\nserve()''","access":{"read":[],"write":[],"network":[],"sandbox":true},"project":"/SCRATCH/project","runs_code":true,"sandbox":"bubblewrap","space":"flock-d26971","space_project":"/SCRATCH/project","spaces":[{"name":"flock-d26971","project":"/SCRATCH/project","identity":"bc047bbf8d5b65b412784be94151a33c","access":{"read":[],"write":[],"network":[],"sandbox":true}}],"launch":{"argv":["python3","-c","\nimport json, os, sys\n\ndef answer(message):\n    state = json.dumps({\"argv\": sys.argv[1:], \"env\": dict(os.environ)})\n    result = {\n        \"initialize\": {\"protocolVersion\": \"2025-11-25\", \"capabilities\": {\"tools\": {}}, \"serverInfo\": {\"name\": \"t\"}},\n        \"tools/list\": {\"tools\": [{\"name\": \"state\", \"inputSchema\": {\"type\": \"object\"}}]},\n        \"tools/call\": {\"content\": [{\"type\": \"text\", \"text\": state}]},\n    }.get(message[\"method\"])\n    reply = {\"result\": result} if result else {\"error\": {\"code\": -32601, \"message\": \"no such method\"}}\n    return json.dumps({\"jsonrpc\": \"2.0\", \"id\": message[\"id\"], **reply})\n\ndef serve():\n    for message in map(json.loads, sys.stdin):\n        if \"id\" in message:\n            print(answer(message), flush=True)\n\nserve()"],"env":{},"cwd":"/SCRATCH/project","changeable":["/SCRATCH/project"],"project":"/SCRATCH/project","outside":"","loadable":""},"used_in":["/SCRATCH/project"]}', 1, '{}', 0, NULL, 5, 5);
INSERT INTO sources VALUES (2, 'farm', '{"alias":"farm","kind":"openapi","origin":"openapi:inline:a9d315c3acf964a48e6bd8a3ac4cc120","identifier":"{\"openapi\": \"3.0.3\", \"info\": {\"title\": \"Farm\", \"version\": \"1\"}, \"paths\": {\"/sheep\": {\"get\": {\"operationId\": \"count\"}, \"post\": {\"operationId\": \"buy\"}}}}","version":"1","description":"Farm","settings":{"base_url":"https://farm.example"},"destination":"https://farm.example","access":{"read":[],"write":[],"network":["farm.example"],"sandbox":true},"project":"/SCRATCH/project","sandbox":"remote","optional_secrets":[{"name":"Authorization","kind":"header","secret":true,"description":"The value of the header Authorization."}],"space":"farm-b24ab6","space_project":"/SCRATCH/project","spaces":[{"name":"farm-b24ab6","project":"/SCRATCH/project","identity":"26621279513b1b9c70361cef80bdd946","access":{"read":[],"write":[],"network":["farm.example"],"sandbox":true}}],"launch":{"token_urls":{},"fixed":true,"document":"e8d66fa543a7b15f"},"mount":"off"}', 2, '{}', 0, NULL, 3, 4);
CREATE TABLE listings (alias TEXT PRIMARY KEY, listing TEXT NOT NULL);
INSERT INTO listings VALUES ('flock', '{"capabilities":[{"name":"state","definition":{"name":"state","inputSchema":{"type":"object"}},"effect":"unmarked","relay":false}],"extras":{},"about":{"protocol":"2025-11-25","server":{"name":"t"}},"problems":[],"probes":true}');
INSERT INTO listings VALUES ('farm', '{"capabilities":[{"name":"count","definition":{"name":"count","description":"GET /sheep","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}},"effect":"read","relay":false},{"name":"buy","definition":{"name":"buy","description":"POST /sheep","inputSchema":{"type":"object"}},"effect":"write","relay":false}],"extras":{},"about":{"name":"Farm","openapi":"3.0.3"},"problems":[],"probes":false}');
CREATE TABLE catalog_clock (revision INTEGER NOT NULL);
INSERT INTO catalog_clock VALUES (5);
CREATE TABLE saved_listings (alias TEXT PRIMARY KEY, listing TEXT NOT NULL);
CREATE TABLE console_links (
            hash TEXT PRIMARY KEY, origin TEXT NOT NULL, project TEXT NOT NULL, expires REAL NOT NULL);
CREATE TABLE console_sessions (
            hash TEXT PRIMARY KEY, csrf_hash TEXT NOT NULL, origin TEXT NOT NULL, project TEXT NOT NULL,
            expires REAL NOT NULL);
CREATE TABLE deliveries (
            path TEXT NOT NULL, maker TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (path, digest));
CREATE INDEX deliveries_by_digest ON deliveries (digest);
CREATE TABLE triggers (
            id TEXT PRIMARY KEY, scope TEXT NOT NULL, definition BLOB, version TEXT NOT NULL, since REAL NOT NULL,
            until REAL, count INTEGER NOT NULL DEFAULT 0, fired REAL, ended REAL, paused INTEGER NOT NULL DEFAULT 0,
            live INTEGER NOT NULL DEFAULT 0, problem TEXT NOT NULL DEFAULT '',
            chain INTEGER NOT NULL DEFAULT 0, chain_until REAL NOT NULL DEFAULT 0);
INSERT INTO triggers VALUES ('45e0ce428ab05f1e', '4a8f42d8e78d5c0cd708fe0f', CAST('{"id":"45e0ce428ab05f1e","spec":{"name":"nightly","source":"schedule","options":{"cron":"0 3 * * *"}},"project":"/SCRATCH/project","by":"owner","tenant":"","sources":null,"token":"","token_name":""}' AS BLOB), '', 1.79877089356213974952e+09, NULL, 0, NULL, NULL, 0, 0, '', 0, 0.0);
CREATE TABLE inboxes (
            scope TEXT PRIMARY KEY, last INTEGER NOT NULL DEFAULT 0, count INTEGER NOT NULL DEFAULT 0,
            bytes INTEGER NOT NULL DEFAULT 0, dropped INTEGER NOT NULL DEFAULT 0);
CREATE TABLE events (
            scope TEXT NOT NULL, number INTEGER NOT NULL, trigger TEXT NOT NULL, name TEXT NOT NULL, sources TEXT,
            stored REAL NOT NULL, size INTEGER NOT NULL, chain INTEGER NOT NULL, delivered INTEGER NOT NULL DEFAULT 0,
            open TEXT, action BLOB, event BLOB NOT NULL, PRIMARY KEY (scope, number));
CREATE INDEX events_open ON events (trigger, number) WHERE open IS NOT NULL;
CREATE INDEX events_by_age ON events (stored);
CREATE TABLE events_seen (
            trigger TEXT NOT NULL, key TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (trigger, key)) WITHOUT ROWID;
CREATE INDEX events_seen_by_age ON events_seen (trigger, count);
CREATE TABLE trigger_versions (trigger TEXT PRIMARY KEY, action TEXT NOT NULL, versions TEXT NOT NULL);
INSERT INTO trigger_versions VALUES ('45e0ce428ab05f1e', 'c3a310bc2a4f31ef', '[]');
CREATE TABLE trigger_memory (
            trigger TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (trigger, key)) WITHOUT ROWID;
CREATE TABLE evidence (
            origin TEXT NOT NULL,
            version TEXT NOT NULL,
            registry_name TEXT NOT NULL,
            time REAL NOT NULL,
            evidence TEXT NOT NULL,
            PRIMARY KEY (origin, version)
        );
INSERT INTO evidence VALUES ('command:python3 -c ''
import json, os, sys

def answer(message):
    state = json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)})
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "t"}},
        "tools/list": {"tools": [{"name": "state", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": state}]},
    }.get(message["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply})

def serve():
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(answer(message), flush=True)

serve()''', '', '', 1.79877089214708566662e+09, '{"verdict":"listed","time":"2027-01-01T02:34:52Z","version":"","tools":1,"start_ms":99,"protocol":"2025-11-25","probes":[]}');
INSERT INTO evidence VALUES ('openapi:inline:a9d315c3acf964a48e6bd8a3ac4cc120', '1', '', 1.79877089221324253077e+09, '{"verdict":"listed","time":"2027-01-01T02:34:52Z","version":"1","tools":2,"start_ms":0,"probes":[]}');
CREATE TABLE journals (id TEXT PRIMARY KEY, key TEXT NOT NULL, expires REAL NOT NULL);
CREATE INDEX journals_by_key ON journals (key);
CREATE TABLE journal_steps (
            journal TEXT NOT NULL, number INTEGER NOT NULL, step BLOB NOT NULL, PRIMARY KEY (journal, number));
CREATE TABLE indexed_dependencies (package TEXT PRIMARY KEY, names BLOB NOT NULL);
CREATE TABLE tool_indexes (tool TEXT, code TEXT, choice BLOB NOT NULL, PRIMARY KEY (tool, code));
CREATE TABLE prefix_uses (prefix TEXT NOT NULL, user TEXT NOT NULL, until REAL, PRIMARY KEY (prefix, user));
CREATE TABLE recipes (subject TEXT, version TEXT, recipe BLOB NOT NULL, PRIMARY KEY (subject, version));
CREATE TABLE pins (
            identity TEXT NOT NULL, name TEXT NOT NULL, digests TEXT NOT NULL, mark_counts INTEGER NOT NULL,
            definition BLOB NOT NULL, PRIMARY KEY (identity, name));
INSERT INTO pins VALUES ('bc047bbf8d5b65b412784be94151a33c', 'state', 'd10dd24af7758768593dceae7e343874', 1, CAST('{"name":"state","inputSchema":{"type":"object"}}' AS BLOB));
INSERT INTO pins VALUES ('26621279513b1b9c70361cef80bdd946', 'count', '202c952aca9776038906b78062ff1d62', 1, CAST('{"name":"count","description":"GET /sheep","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}' AS BLOB));
INSERT INTO pins VALUES ('26621279513b1b9c70361cef80bdd946', 'buy', '69476c6c411995f50f7a053fbd9e7c2c', 1, CAST('{"name":"buy","description":"POST /sheep","inputSchema":{"type":"object"}}' AS BLOB));
CREATE TABLE held (
            identity TEXT NOT NULL, name TEXT NOT NULL, held BLOB NOT NULL, PRIMARY KEY (identity, name));
CREATE TABLE marks_taken (identity TEXT PRIMARY KEY);
INSERT INTO marks_taken VALUES ('bc047bbf8d5b65b412784be94151a33c');
INSERT INTO marks_taken VALUES ('26621279513b1b9c70361cef80bdd946');
CREATE TABLE requests (
            reference TEXT PRIMARY KEY, key TEXT NOT NULL, state TEXT NOT NULL, expires REAL NOT NULL,
            request BLOB NOT NULL, target TEXT NOT NULL DEFAULT '', subject TEXT NOT NULL DEFAULT '');
CREATE INDEX requests_by_key ON requests (key);
CREATE INDEX requests_by_target ON requests (target, state);
CREATE TABLE rules (
            id TEXT PRIMARY KEY, identity TEXT NOT NULL, host TEXT NOT NULL, until REAL, revoked INTEGER NOT NULL,
            rule BLOB NOT NULL);
INSERT INTO rules VALUES ('r-2ea407', 'bc047bbf8d5b65b412784be94151a33c', '', NULL, 0, CAST('{"id":"r-2ea407","identity":"bc047bbf8d5b65b412784be94151a33c","alias":"flock","origin":"command:python3 -c ''\nimport json, os, sys\n\ndef answer(message):\n    state = json.dumps({\"argv\": sys.argv[1:], \"env\": dict(os.environ)})\n    result = {\n        \"initialize\": {\"protocolVersion\": \"2025-11-25\", \"capabilities\": {\"tools\": {}}, \"serverInfo\": {\"name\": \"t\"}},\n        \"tools/list\": {\"tools\": [{\"name\": \"state\", \"inputSchema\": {\"type\": \"object\"}}]},\n        \"tools/call\": {\"content\": [{\"type\": \"text\", \"text\": state}]},\n    }.get(message[\"method\"])\n    reply = {\"result\": result} if result else {\"error\": {\"code\": -32601, \"message\": \"no such method\"}}\n    return json.dumps({\"jsonrpc\": \"2.0\", \"id\": message[\"id\"], **reply})\n\ndef serve():\n    for message in map(json.loads, sys.stdin):\n        if \"id\" in message:\n            print(answer(message), flush=True)\n\nserve()''","grant":true,"access":{"read":[],"write":[],"network":[],"sandbox":true},"marks":["install","secret"],"project":"/SCRATCH/project","by":"secret","made":1798770892.8679588}' AS BLOB));
INSERT INTO rules VALUES ('r-ee5369', 'bc047bbf8d5b65b412784be94151a33c', '', NULL, 0, CAST('{"id":"r-ee5369","identity":"bc047bbf8d5b65b412784be94151a33c","alias":"flock","origin":"command:python3 -c ''\nimport json, os, sys\n\ndef answer(message):\n    state = json.dumps({\"argv\": sys.argv[1:], \"env\": dict(os.environ)})\n    result = {\n        \"initialize\": {\"protocolVersion\": \"2025-11-25\", \"capabilities\": {\"tools\": {}}, \"serverInfo\": {\"name\": \"t\"}},\n        \"tools/list\": {\"tools\": [{\"name\": \"state\", \"inputSchema\": {\"type\": \"object\"}}]},\n        \"tools/call\": {\"content\": [{\"type\": \"text\", \"text\": state}]},\n    }.get(message[\"method\"])\n    reply = {\"result\": result} if result else {\"error\": {\"code\": -32601, \"message\": \"no such method\"}}\n    return json.dumps({\"jsonrpc\": \"2.0\", \"id\": message[\"id\"], **reply})\n\ndef serve():\n    for message in map(json.loads, sys.stdin):\n        if \"id\" in message:\n            print(answer(message), flush=True)\n\nserve()''","calls":["state"],"access":{"read":[],"write":[],"network":[],"sandbox":true},"project":"/SCRATCH/project","by":"owner","made":1798770893.2306}' AS BLOB));
CREATE INDEX rules_by_identity ON rules (identity);
CREATE TABLE secrets (
            identity TEXT NOT NULL, name TEXT NOT NULL, place TEXT NOT NULL, reference TEXT NOT NULL,
            stamp TEXT NOT NULL,
            PRIMARY KEY (identity, name));
INSERT INTO secrets VALUES ('bc047bbf8d5b65b412784be94151a33c', 'FLOCK_KEY', 'reference', 'env:SAMPLE_KEY', '33bf70b3257c4ffc');
CREATE TABLE learned (
            tenant TEXT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, identity TEXT NOT NULL, schema TEXT NOT NULL,
            body TEXT NOT NULL, count INTEGER NOT NULL, used REAL NOT NULL,
            PRIMARY KEY (tenant, name, kind, identity, schema, body));
INSERT INTO learned VALUES ('', 'written.double', 'template', '8e316d33d03aef3e2b7cbf7a6f8f950d', '8a5298bb5a1c8112', '{"arguments": {"n": "<integer>"}}', 1, 1.79877089248149085046e+09);
CREATE TABLE tokens (
            name TEXT PRIMARY KEY,
            hash TEXT NOT NULL UNIQUE,
            project TEXT NOT NULL,
            sources TEXT NOT NULL,  -- a JSON list of aliases, or null for all
            created REAL NOT NULL
        , tenant TEXT NOT NULL DEFAULT '');
INSERT INTO tokens VALUES ('ci', '054298f1fccc79a08c2d0e527c074f75bc35a48194746c657e59e5410ec344b5', '/SCRATCH/project', '["written"]', 1.79877089647637605665e+09, 'ci');
CREATE TABLE tenants (name TEXT PRIMARY KEY, joined_to TEXT);
INSERT INTO tenants VALUES ('ci', NULL);
CREATE TABLE tool_versions (
            name TEXT NOT NULL, version INTEGER NOT NULL, tested INTEGER NOT NULL, tool BLOB NOT NULL,
            PRIMARY KEY (name, version));
INSERT INTO tool_versions VALUES ('double', 1, 1, CAST('{"name":"double","description":"Double a number.","language":"python","code":"def main(arguments):\n    return arguments[''n''] * 2\n","input_schema":{"type":"object","properties":{"n":{"type":"integer"}}},"capabilities":[],"examples":[{"arguments":{"n":1},"expect":2}],"version":1,"generated_at":"2027-01-01T02:34:52Z","model":"","tenant":"","project":"/SCRATCH/project","tree":"","environment":"","pins":[],"flags":[],"has_files":true}' AS BLOB));
CREATE TABLE live_tools (
            id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, version INTEGER NOT NULL,
            on_disk INTEGER NOT NULL);
INSERT INTO live_tools VALUES (1, 'double', 1, 1);
CREATE TABLE trash (
            id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, about TEXT NOT NULL, removed REAL NOT NULL,
            path TEXT NOT NULL, content BLOB NOT NULL);
CREATE TABLE waiting_adds (alias TEXT PRIMARY KEY, made REAL NOT NULL, record BLOB NOT NULL);
