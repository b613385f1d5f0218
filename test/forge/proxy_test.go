//go:build linux

package forge

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cloopd/cloopd/node/gitproxy"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

const refsOf = "/info/refs?service=git-upload-pack"

func needLFS(t *testing.T) {
	if _, err := exec.LookPath("git-lfs"); err != nil {
		need.Missing(t, "git-lfs")
	}
}

func TestFetching(t *testing.T) {
	b := newBed(t, grant("lab", policy.SecretGit, labHost, reading("group/**")))
	r := b.create(t, "group/sub/deep", `for i in $(seq 40); do echo $i > n; git add n; git commit -qm $i; git branch b$i; done`)
	for i, how := range []string{
		"clone https://lab.test/group/sub/deep", "-c protocol.version=0 clone https://lab.test/group/sub/deep.git/", // 40 wants are sent in gzip
		"clone --depth 1 git@lab.test:group/sub/deep.git", "-c protocol.version=0 clone --depth 1 ssh://git@lab.test/group/sub/deep",
		"clone --filter=blob:none ssh://git@lab.test:22/group/sub/deep",
	} {
		rig.Equal(t, how, b.sh(fmt.Sprintf("git %s %d; cd %[2]d; test ! -e .git/shallow || git fetch --unshallow; git rev-parse HEAD; git show HEAD~3:n", how, i)).OK(), r.git("rev-parse HEAD")+"\n37")
	}
	rig.Contains(t, b.audit(), "git.fetch lab lab.test/group/sub/deep [] objects")
}

func TestNoSpellingEscapesAGrant(t *testing.T) {
	b := newBed(t, grant("lab", policy.SecretGit, labHost, reading("spelt/in*")), grant("hub", policy.SecretGitHubPAT, hubHost, reading("other/*")))
	b.create(t, "spelt/in", "")
	b.create(t, "spelt/out", "")
	var reached atomic.Int32
	b.hook(t, "spelt/out", func(http.ResponseWriter, *http.Request) bool { return reached.Add(1) < 0 })
	for path, want := range map[string]int{
		"LAB.test:443/spelt/in.git": 200, "lab.test/spelt/out": 403, "lab.test/spelt/IN": 403, "hub.test/spelt/in": 403, "store.test/spelt/in": 403,
		"lab.test/spelt/in/../out": 400, "lab.test/spelt/in%2f..%2fout": 400, "lab.test/spelt/%69n": 400, "lab.test/spelt/in.git.git": 400,
		"lab.test/spelt/in.GIT": 400, "lab.test/spelt//in": 400, "lab.test/spelt/in;x": 400, "hub.test@lab.test/spelt/in": 400, "lab.test/": 400,
		"hub.test/other/x/y": 403, "hub.test/Other/Missing": 404,
	} {
		status, said := b.request(http.MethodGet, path+refsOf, nil)
		rig.Equal(t, path+": "+said, status, want)
	}
	for _, path := range []string{"lab.test/spelt/in.git/HEAD", "lab.test/spelt/in.git/info/refs", "hub.test/api/v3/repos/other/x", "lab.test/spelt/in" + refsOf + "&service=git-receive-pack"} {
		status, _ := b.request(http.MethodGet, path, nil)
		rig.Equal(t, path, status, 404)
	}
	b.sh("git clone https://lab.test/spelt/out").Exits(128, "no grant to read lab.test/spelt/out", "cloopd secret grant lab --project web --repos spelt/out")
	rig.Equal(t, "requests for the other repository", reached.Load(), 0)
}

func TestTheForgesRefusals(t *testing.T) {
	stale := grant("stale", policy.SecretGit, labHost, reading("said/*"))
	stale.Value = []byte("an-old-password")
	b := newBed(t, grant("hub", policy.SecretGitHubPAT, hubHost, reading("said/*")), stale, grant("odd", policy.SecretGit, "unknown.test", reading("**")))
	b.create(t, "said/here", "")
	b.hook(t, "said/moved", func(w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, "/said/here.git"+refsOf, http.StatusMovedPermanently)
		return true
	})
	b.sh("git clone https://hub.test/said/moved").Exits(128, "follows no redirect")
	b.sh("git clone https://unknown.test/said/here").Exits(128, "certificate")
	lacks(t, b.sh("git clone https://lab.test/said/here").Exits(128, "the forge refused secret stale").Err()+b.audit(), "an-old-password")
}

func TestAPublicRepositoryStaysReachable(t *testing.T) {
	b := newBed(t, grant("hub", policy.SecretGitHubPAT, hubHost, writing("acme/*")))
	r := b.create(t, "public/lib", "")
	b.with(func() { b.run.Spec.Network, b.env = policy.NetworkPublic, append(b.env, b.direct...) })
	b.sh("git clone -q https://hub.test/public/lib . && git fetch -q").OK()
	rig.Contains(t, b.audit(), "without a credential")
	r.unmoved(func() { b.sh("git push origin HEAD:cloop/x").Exits(128, "--repos public/lib --write") })
}

func TestPushPolicy(t *testing.T) {
	b := newBed(t, grant("ro", policy.SecretGitHubPAT, hubHost, reading("policy/*")), grant("rw", policy.SecretGitHubPAT, hubHost, writing("policy/rw")))
	r := b.clone(hubHost, "policy/rw")
	const commit = "echo x >> list; git commit -qam x; "
	b.sh(commit + "git push -o note origin HEAD:cloop/a/b").OK()
	rig.Equal(t, "the branch", r.git("rev-parse cloop/a/b"), b.sh("git rev-parse HEAD").OK())
	rig.Contains(t, b.audit(), "git.push rw hub.test/policy/rw [] refs/heads/cloop/a/b to ")
	for _, refs := range []string{"HEAD:main", "HEAD:cloop", "HEAD:refs/tags/v1", "HEAD:cloop/ok HEAD:cloopy/x", "HEAD:refs/notes/cloop/x"} {
		b.rejected(r, commit+"git push origin "+refs, "outside the grant's branches")
	}
	b.rejected(r, "git push origin :cloop/a/b", "would be deleted")
	b.rejected(b.create(t, "policy/ro", ""), commit+"git push https://hub.test/policy/ro HEAD:cloop/x", "is read-only", "--write")
	rig.Contains(t, b.audit(), "git.push ro hub.test/policy/ro [the run's grant for hub.test/policy/ro is read-only]")
	for _, body := range []string{"", "zzzz", "0001", "0009hello0000", "000epush-cert\x000000", b.pushBody("cloop/../main", "")} {
		r.unmoved(func() {
			_, said := b.request(http.MethodPost, "hub.test/policy/rw/git-receive-pack", strings.NewReader(body))
			rig.Equal(t, said, strings.Contains(said, "cannot be read") || strings.Contains(said, "not the full name"), true)
		})
	}
}

func TestPushScan(t *testing.T) {
	for host, format := range map[string]string{hubHost: "sha1", labHost: "sha256"} {
		t.Run(format, func(t *testing.T) {
			b := newBed(t, grant("forge", policy.SecretGit, host, writing("scan/*")))
			r := b.clone(host, "scan/"+format, "--object-format="+format)
			const push, large = "; git push origin HEAD:cloop/x", "head -c 3000000 /dev/urandom > big; "
			b.env = append(b.env, "KEY="+apiKey, "TOKEN="+token)
			said := b.rejected(r, large+"mkdir d; echo $KEY > d/.env; git add -A; git commit -qm add; git tag added; git rm -q d/.env; git commit -qm drop"+push)
			rig.Contains(t, said, b.sh(`printf 'API_KEY, in blob %.12s (d/.env) of commit %.12s' $(git rev-parse added:d/.env added)`).OK())
			for script, says := range map[string]string{
				"git commit -q --allow-empty -m $KEY" + push:                          "API_KEY, in commit",
				"echo user:$TOKEN | base64 >> list; git commit -qam x" + push:         "forge, in blob",
				"mkdir $KEY; echo $KEY > $KEY/f; git add -A; git commit -qm x" + push: "in blob",
				"git tag -am $KEY cloop/v1; git push origin cloop/v1":                 "API_KEY, in tag",
				"echo hunter2 >> list; git commit -qam x" + push:                      "SHORT, in blob",
				"git push -o note=$KEY origin HEAD:cloop/x":                           "push option",
			} {
				said += b.rejected(r, script, says)
			}
			lacks(t, said, apiKey)
			b.rejected(r, "git push origin HEAD:cloop/$KEY", "the name of a ref")

			b.sh(large + "echo AKIA$(seq -s '' 10 17) > fixture; git add -A; git commit -qm clean" + push).OK()
			rig.Equal(t, "the branch", r.git("rev-parse cloop/x"), b.sh("git rev-parse HEAD").OK())
			b.with(func() { b.mode = policy.ScanShapes })
			b.rejected(r, "echo AKIA$(seq -s '' 20 27) > fixture; git commit -qam shape"+push, "an AWS access key")
			b.with(func() { b.mode = policy.ScanOff })
			b.sh("echo $KEY >> list; git commit -qam off; git push origin HEAD:cloop/off").OK()
			rig.Equal(t, "the branch", r.git("rev-parse cloop/off"), b.sh("git rev-parse HEAD").OK())
		})
	}
}

// Git sends no thin pack once it has seen no-thin, but another client may.
func TestAThinPackIsCompletedFromTheForge(t *testing.T) {
	b := newBed(t, grant("hub", policy.SecretGitHubPAT, hubHost, writing("thin/*")))
	r := b.create(t, "thin/a", "sed -i '900s/.*/KEY=sk-live-PLACEHOLDER/' list; for i in $(seq 30); do echo $i > f$i; done; git add -A; git commit -qm more")
	b.sh("git clone -q https://hub.test/thin/a .").OK()
	post := func(value, branch string) string {
		b.sh("git reset -q --hard origin/main; sed -i '900s/.*/KEY=" + value + "/' list; git commit -qam edit").OK()
		var body bytes.Buffer
		z := gzip.NewWriter(&body)
		_, _ = io.WriteString(z, b.pushBody(branch, "--thin"))
		z.Close()
		_, said := b.request(http.MethodPost, "hub.test/thin/a/git-receive-pack", &body, "Content-Encoding", "gzip")
		return said
	}
	r.unmoved(func() {
		rig.Contains(t, post(apiKey, "cloop/x"), "ng refs/heads/cloop/x it would publish a secret: API_KEY", "(list)")
	})
	rig.Contains(t, post("harmless", "cloop/x"), "ok refs/heads/cloop/x")
	r.git("config uploadpack.allowFilter false")
	rig.Contains(t, post("another", "cloop/y"), "ok refs/heads/cloop/y")
	b.hook(t, r.name, func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("Git-Protocol"); return false })
	r.unmoved(func() { rig.Contains(t, post("a third", "cloop/z"), "ng refs/heads/cloop/z the pack is thin") })
}

func TestAPushThatOutlivesItsClaim(t *testing.T) {
	for _, mode := range []policy.ScanMode{policy.ScanValues, policy.ScanOff} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, grant("hub", policy.SecretGitHubPAT, hubHost, writing("late/*")))
			b.mode = mode
			r := b.clone(hubHost, "late/"+string(mode))
			b.sh("head -c 300000 /dev/urandom > big; git add -A; git commit -qm big").OK()
			whole, begun := b.pushBody("cloop/x", ""), make(chan struct{}, 3)
			b.hook(t, r.name, func(http.ResponseWriter, *http.Request) bool { begun <- struct{}{}; return false })
			post := func(midway func(), rest string) (said string) {
				body, w := io.Pipe()
				defer body.Close()
				go func() {
					_, _ = io.WriteString(w, whole[:200000])
					<-begun
					if midway(); rest != "" {
						_, _ = io.WriteString(w, rest)
						w.Close()
					}
				}()
				r.unmoved(func() { _, said = b.request(http.MethodPost, hubHost+"/"+r.name+"/git-receive-pack", body) })
				return said
			}
			rig.Contains(t, post(func() {}, whole[200000:]+strings.Repeat("junk", 100000)), "bytes after its checksum")
			rig.Contains(t, post(func() { b.with(func() { b.superseded = true }) }, whole[200000:]), "ng refs/heads/cloop/x the attempt has been superseded")
			post(b.lose, "") // the client sends no more, and still the request ends
			rig.Contains(t, b.audit(), "[the attempt has lost its claim or its grant hub]")
		})
	}
}

func TestLFS(t *testing.T) {
	needLFS(t)
	b := newBed(t, grant("rw", policy.SecretGitHubPAT, hubHost, writing("lfs/rw")), grant("ro", policy.SecretGitHubPAT, hubHost, reading("lfs/ro")))
	r := b.clone(hubHost, "lfs/rw")
	b.sh(`git lfs install --local; git lfs track '*.bin'; head -c 200000 /dev/urandom > a.bin; git add -A; git commit -qm lfs; git push origin HEAD:cloop/x
		git clone -qb cloop/x git@hub.test:lfs/rw.git .git/again; cd .git/again; git lfs install --local; git lfs pull; cmp a.bin ../../a.bin`).OK()
	oid := b.sh("sha256sum a.bin").OK()[:64]
	_, answer := b.request(http.MethodPost, "hub.test/lfs/rw.git/info/lfs/objects/batch", strings.NewReader(`{"operation":"download","objects":[{"oid":"`+oid+`","size":200000}]}`))
	rig.Contains(t, answer, b.door.URL)
	lacks(t, answer, storeKey, storeHost)

	stored := func(content string) bool {
		_, ok := b.objects.Load(fmt.Sprintf("%x", sha256.Sum256([]byte(content))))
		return ok
	}
	b.create(t, "lfs/ro", "").unmoved(func() {
		rig.Contains(t, b.sh("git push https://hub.test/lfs/ro HEAD:cloop/x 2>&1").Exits(1).Out(), "read-only")
	})
	leaky := strings.Repeat("x", 64<<10-9) + apiKey + "\n"
	rig.Check(t, os.WriteFile(b.work+"/b.bin", []byte(leaky), 0o600))
	r.unmoved(func() {
		rig.Contains(t, b.sh("git add -A; git commit -qm key; git push origin HEAD:cloop/x 2>&1").Exits(1).Out(), "API_KEY, in LFS object")
	})
	b.with(func() { b.superseded = true })
	_, answer = b.request(http.MethodPut, fmt.Sprintf("hub.test/lfs/rw.git/info/lfs/objects/%x/4", sha256.Sum256([]byte("late"))), strings.NewReader("late"))
	rig.Contains(t, answer, "superseded")
	rig.Equal(t, "a refused object is stored", stored(leaky) || stored("late"), false)
}

func (b *bed) relay(address string) *gitproxy.Relay {
	repo, _ := policy.ParseRepo(address)
	relay := must(gitproxy.NewRelay(repo, func(context.Context) (net.Conn, error) { return net.Dial("tcp", b.door.Listener.Addr().String()) }))
	b.Cleanup(relay.Close)
	return relay
}

func TestAGitHubApp(t *testing.T) {
	b := newBed(t, grant("app", policy.SecretGitHubApp, hubHost, writing("acme/*")))
	r := b.clone(hubHost, "acme/app")
	b.sh("echo x >> list; git commit -qam x; git push origin HEAD:cloop/k3f9x2").OK()
	rig.Equal(t, "the branch", r.git("rev-parse cloop/k3f9x2"), b.sh("git rev-parse HEAD").OK())
	b.sh("git ls-remote https://hub.test/acme/apart").Exits(128, "not installed")

	relay := b.relay("https://hub.test/acme/app")
	_, err := relay.PullRequest(t.Context())
	rig.Contains(t, fmt.Sprint(err), "did not ask for a pull request")
	b.with(func() {
		b.run.Spec = policy.Spec{Argv: []string{"fix", apiKey}, PullRequest: true, Workspace: policy.Workspace{Repo: "https://hub.test/acme/app.git", Ref: "release"}}
	})
	for range 2 {
		rig.Equal(t, "the pull request", must(relay.PullRequest(t.Context())), "https://hub.test/acme/app/pull/1")
	}
	rig.Contains(t, b.hub.proposals("acme/app"), "base:release", "head:cloop/k3f9x2", "title:cloopd: fix [redacted API_KEY]")
	_, err = b.relay("https://hub.test/acme/other").PullRequest(t.Context())
	rig.Contains(t, fmt.Sprint(err), "did not ask for a pull request")

	b.lose()
	rig.Eventually(t, "the tokens are revoked", func() bool { return !strings.Contains(b.hub.tokens("app"), "false") })
	rig.Equal(t, "tokens", b.hub.tokens("app"), "[app] map[contents:read metadata:read] revoked=true\n[app] map[contents:write metadata:read] revoked=true\n"+
		"[app] map[contents:read metadata:read pull_requests:write] revoked=true\n")
}

func TestAMergeRequest(t *testing.T) {
	b := newBed(t, grant("lab", policy.SecretGit, labHost, writing("merge/**")))
	b.with(func() {
		b.run.Spec = policy.Spec{Argv: []string{"fix"}, PullRequest: true, Workspace: policy.Workspace{Repo: "https://lab.test/merge/sub/a", Ref: "v1.0"}}
	})
	rig.Equal(t, "the merge request", must(b.relay(b.run.Spec.Workspace.Repo).PullRequest(t.Context())), "https://lab.test/merge/sub/a/-/merge_requests/1")
	rig.Contains(t, b.hub.proposals("merge/sub/a"), "source_branch:cloop/k3f9x2", "target_branch:main")
}

func TestTheRelayServesOnlyWhoHasItsKey(t *testing.T) {
	b := newBed(t, grant("hub", policy.SecretGitHubPAT, hubHost, reading("relay/*")))
	b.create(t, "relay/a", "")
	relay := b.relay("https://hub.test/relay/a")
	b.sh("git ls-remote "+relay.URL).Exits(128, "the node's own git")
	b.env = append(b.env, relay.Env...)
	rig.Contains(t, b.sh("git ls-remote "+relay.URL).OK(), "refs/heads/main")
}

func TestTheNodesOwnGit(t *testing.T) {
	b := newBed(t, grant("hub", policy.SecretGitHubPAT, hubHost, writing("own/*")))
	r := b.create(t, "own/a", "echo more >> list; git commit -qam second", "--object-format=sha256")
	address, store := "https://hub.test/own/a", must(workspace.Open(b.work+"/store", workspace.Options{}))
	relay := b.relay(address)
	route := workspace.Route{URL: relay.URL, Env: relay.Env}
	req := workspace.Request{Project: "p", Attempt: "a", Workspace: policy.Workspace{Kind: policy.WorkspaceGit, Repo: address}}
	rig.Check(t, store.FetchBy(t.Context(), &req, route))
	tree := must(store.Prepare(t.Context(), req))
	rig.Equal(t, "origin", rig.Sh(t, tree.Dir, "git remote get-url origin"), address)
	push := func(content string) error {
		rig.Sh(t, tree.Dir, "echo "+content+" > new")
		changes := must(tree.Collect(t.Context(), b.work+"/bundle", workspace.CollectOptions{MaxBytes: 1 << 20}))
		return tree.Push(t.Context(), b.work+"/bundle", *changes, address, "cloop/x", route)
	}
	for _, content := range []string{"one attempt", "the next"} {
		rig.Check(t, push(content))
		rig.Equal(t, "the file", r.git("show cloop/x:new"), content)
	}
	fails := func(content, says string, worthRepeating bool) {
		r.unmoved(func() {
			err := push(content)
			rig.Contains(t, fmt.Sprint(err), says)
			rig.Equal(t, "worth repeating", policy.Refused(err, policy.Unavailable), worthRepeating)
		})
	}
	fails(apiKey, "API_KEY, in blob", false)
	r.git("update-ref refs/heads/main main^; git branch -D cloop/x; git gc -q --prune=now")
	fails("x", "the forge lacks the commit that the run started from", false)
	b.door.Close()
	fails("x", "no trusted node", true)
}
