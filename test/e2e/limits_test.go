//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

// TestInputPastALimit also shows that the node serves on, and that what was refused left nothing behind.
func TestInputPastALimit(t *testing.T) {
	m, repo := start(t, 1, 0), repository(t)
	a := m.Node("a")
	// list repeats an entry, with its number in place of #.
	list := func(n int, entry, between string) string {
		entries := make([]string, n)
		for i := range entries {
			entries[i] = strings.ReplaceAll(entry, "#", fmt.Sprint(i))
		}
		return strings.Join(entries, between)
	}
	x := func(n int) string { return strings.Repeat("x", n) }
	run := func(fields string) string { return `{"argv": ["true"], ` + fields + `}` }
	const runs, plan, grants = "POST /v1/runs", "POST /v1/projects/p/plan", "POST /v1/projects/p/grants"
	for _, c := range []struct{ route, body, says string }{
		{runs, run(`"node": "` + x(16<<20) + `"`), "limit of 16 MiB"},
		{plan, `{"tasks": [` + strings.Repeat("{},", 250_000) + `{}]}`, "limit of 250000 values"},
		{runs, `{"argv": ` + strings.Repeat("[", 10_001), "max depth"},
		{runs, run(`"each": [` + list(60, `"`+strings.Repeat("<", 100_000)+`"`, ",") + `]`), "cannot pass between nodes"},
		{runs, `{"argv": ["` + x(128<<10) + `"]}`, "limit is 128 KiB"},
		{runs, `{"argv": [` + list(9, `"`+x(120<<10)+`"`, ",") + `]}`, "limit is 1 MiB"},
		{runs, run(`"env": {` + list(9, `"V#": "`+x(120<<10)+`"`, ",") + `}`), "limit is 1 MiB"},
		{runs, run(`"each": [` + list(100_001, `"a"`, ",") + `]`), "limit of 100000"},
		{runs, run(`"each": [` + list(70, `"`+x(120<<10)+`"`, ",") + `]`), "limit is 8 MiB"},
		{runs, run(`"project": "` + x(1<<20) + `"`), "up to 63 letters"},
		{runs, run(`"labels": {` + list(65, `"k#": "v"`, ",") + `}`), "limit of 64"},
		{runs, run(`"labels": {"k": "` + x(254) + `"}`), "at most 253 bytes"},
		{runs, run(`"outputs": [` + list(65, `"f#"`, ",") + `]`), "limit of 64"},
		{runs, run(`"outputs": ["` + x(1025) + `"]`), "1024 bytes"},
		{runs, run(`"gpus": 65`), "from 0 to 64"},
		{runs, run(`"setup": [` + list(33, `"true"`, ",") + `]`), "limit of 32"},
		{runs, run(`"allow_hosts": [` + list(257, `"h#.example"`, ",") + `]`), "limit of 256"},
		{runs, `{"harness": "claude", "argv": ["` + x(121<<10) + `"]}`, "limit is 120 KiB"},
		{plan, `{"tasks": [` + list(10_001, `{"title": "t"}`, ",") + `]}`, "10000 tasks at most"},
		{plan, `{"tasks": [{"title": "` + x(201) + `"}]}`, "1 to 200 bytes"},
		{plan, `{"tasks": [{"title": "t", "description": "` + x(32<<10) + `"}]}`, "limit is 32 KiB"},
		{plan, `{"tasks": [{"title": "t", "after": [` + list(1001, `"t#"`, ",") + `]}]}`, "limit is 1000"},
		{plan, `{"goal": "` + x(32<<10+1) + `"}`, "32 KiB at most"},
		{grants, `{"name": "g", "egress": {"ranges": [` + list(20_001, `"2001:db8::1/128"`, ",") + `]}}`, "20000 ranges"},
		{"PUT /v1/secrets/S", `{"kind": "file", "value": "` + x(256<<10+1) + `"}`, "limit is 256 KiB"},
		{"PUT /v1/secrets/S", `{"kind": "env", "value": "` + x(128<<10) + `"}`, "128 KiB"},
		{"GET /v1/audit?last=10001", "", "limit of 10000"},
		{"POST /v1/invites", `{"uses": 1001}`, "1000"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		status, reply := request(t, a, method, path, c.body)
		if status != http.StatusBadRequest && status != http.StatusRequestEntityTooLarge || !strings.Contains(reply, c.says) || len(reply) > 500 {
			t.Errorf("%s %.60s: want a short refusal that says %q, got %d %.600s", c.route, c.body, c.says, status, reply)
		}
	}
	for _, c := range []struct{ line, input, says string }{
		{"run --each /dev/zero -- true", "", "limit of 16 MiB"},
		{"run --each - -- true", strings.Repeat("a\n", 100_001), "limit of 100000 items"},
		{"task load --project p /dev/zero", "", "limit of 8 MiB"},
		{"task load --project p -", "tasks:\n- &a {title: t, description: " + x(30_000) + "}\n" + strings.Repeat("- *a\n", 600), "limit is 16 MiB"},
		{"task load --project p -", "tasks:\n" + strings.Repeat("- {a: 1}\n", 1000), "field a is none of"},
		{"secret add S --kind file --file /dev/zero", "", "limit of 256 KiB"},
		{"token create t --ttl 367d", "", "366"},
		{"pool create p --max-runners 1001", "", "1000"},
		{"project add-member p " + list(257, "u#@a", " "), "", "256"},
		{"dev --nodes 201", "", "200"},
	} {
		cmd := a.CLI(strings.Fields(c.line)...).Input(c.input)
		if cmd.Code() == 0 || !strings.Contains(cmd.Err(), c.says) || len(cmd.Err()) > 1000 {
			t.Errorf("%.60s: want a short refusal that says %q, got %d %.600s", c.line, c.says, cmd.Code(), cmd.Err())
		}
	}
	for _, what := range []string{"ps -a", "secret ls", "token ls", "pool ls"} {
		rig.MustEqual(t, what, a.CLI(strings.Fields(what+" --json")...).OK(), "[]")
	}

	for _, c := range []struct {
		most              int
		route, body, says string
	}{
		{1000, "POST /v1/tokens", `{"name": "t#"}`, "1000 tokens"},
		{256, "POST /v1/pools/p#/create", `{"max_runners": 1}`, "256 pools"},
		{256, grants, `{"name": "g#", "egress": {"ranges": ["2001:db8::1/128"]}}`, "256 grants"},
		{16, "POST /v1/executors/a/e#/add", `{"driver": "sandbox"}`, "16 executors"},
		{9, "PUT /v1/secrets/S#", `{"kind": "file", "value": "` + x(256<<10) + `"}`, ""},
		{8, "POST /v1/projects/q/grants", `{"name": "S#", "secret": {}}`, "limit is 2 MiB"},
	} {
		nth := func(n int) (int, string) {
			method, path, _ := strings.Cut(strings.ReplaceAll(c.route, "#", fmt.Sprint(n)), " ")
			return request(t, a, method, path, strings.ReplaceAll(c.body, "#", fmt.Sprint(n)))
		}
		for n := range c.most {
			if status, reply := nth(n); status/100 != 2 {
				t.Fatalf("%s, number %d: %s", c.route, n, reply)
			}
		}
		if status, reply := nth(c.most); c.says != "" && (status != http.StatusRequestEntityTooLarge || !strings.Contains(reply, c.says)) {
			t.Errorf("%s: want a refusal that says %q, got %d %.600s", c.route, c.says, status, reply)
		}
	}

	deep := a.CLI("run", "--output", "kept", "--", "sh", "-c", `echo said | tee kept; p=$(printf 'd/%.0s' $(seq 700)); for i in 1 2 3; do mkdir -p $p; cd -P $p; done; touch f`)
	rig.Contains(t, deep.In(repo).Exits(125, "write-back refused", "4096", "1 output file").Out(), "said")
}
