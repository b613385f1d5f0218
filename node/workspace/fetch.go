package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// maxFetchTime ends a fetch from a server that never finishes.
const maxFetchTime = 30 * time.Minute

// fetch makes a snapshot of a public repository, and returns its name.
func (s *Store) fetch(ctx context.Context, p *project, ws policy.Workspace) (git.ID, error) {
	if err := policy.CheckRepo(ws.Repo, ws.Ref); err != nil {
		return "", err
	}
	from, err := s.pin(ctx, ws.Repo)
	var id git.ID
	if err == nil {
		id, err = s.fetchFrom(ctx, p, from, ws)
	}
	if _, failed := errors.AsType[*git.Error](err); failed {
		err = fmt.Errorf("fetch %s: %w; check --repo and --ref: redirects are not followed, and without a grant the repository must be public", ws.Repo, err)
	}
	if repo, ok := policy.ParseRepo(ws.Repo); ok && err != nil && !errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("%w; if it is private, run with --project PROJECT after %s", err, policy.GrantCommand("", nil, repo, false))
	}
	return id, err
}

func (s *Store) fetchFrom(ctx context.Context, p *project, from remote, ws policy.Workspace) (git.ID, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxFetchTime, fmt.Errorf("the fetch took more than %s", maxFetchTime))
	defer cancel()
	id, err := s.fetchAs(ctx, p, git.SHA1, from, ws)
	var failed *git.Error
	if errors.As(err, &failed) && strings.Contains(failed.Stderr, "mismatched algorithms") || len(ws.Ref) == 64 && err != nil {
		id, err = s.fetchAs(ctx, p, git.SHA256, from, ws)
	}
	return id, err
}

// remote is a URL, with the settings and variables that git needs to reach it there and nowhere else.
type remote struct {
	url         string
	config, env []string
}

func (r remote) equip(run git.Runner) git.Runner {
	run = run.With("GIT_ALLOW_PROTOCOL=http:https:git").With(r.env...)
	run.Config = append([]string{
		"http.followRedirects=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=120", "fetch.unpackLimit=1", "fetch.recurseSubmodules=false",
	}, r.config...)
	return run
}

// pin resolves the repository's host once and refuses it unless all its addresses are public.
func (s *Store) pin(ctx context.Context, address string) (remote, error) {
	u, err := url.Parse(address)
	if err != nil {
		return remote{}, err
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	if err != nil {
		return remote{}, fmt.Errorf("find the repository's host: %w", err)
	}
	var literals []string
	for _, addr := range addrs {
		if addr = addr.Unmap(); !s.opts.AllowPrivateGit && !isPublic(addr) {
			return remote{}, fmt.Errorf("%s is at %s, which is not a public address; run from a checkout of the repository, or start the node with --allow-private-git", u.Hostname(), addr)
		}
		if addr.Is4() {
			literals = append([]string{addr.String()}, literals...)
		} else {
			literals = append(literals, "["+addr.String()+"]")
		}
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443", "git": "9418"}[u.Scheme])
	r := remote{url: address}
	if _, err := netip.ParseAddr(u.Hostname()); err == nil {
		return r, nil
	}
	if u.Scheme == "http" && !canPin(ctx) {
		return remote{}, errors.New("this node's git is older than 2.37 and cannot be held to a checked address; use an https:// URL")
	}
	if u.Scheme == "git" {
		u.Host = literals[0] + ":" + port
		r.url = u.String()
	}
	r.config = append(r.config, "http.curloptResolve="+u.Hostname()+":"+port+":"+strings.Join(literals, ","))
	return r, nil
}

// canPin reports whether git knows http.curloptResolve. Over https an older one is held by the host's certificate.
func canPin(ctx context.Context) bool {
	var major, minor int
	version, _ := git.Runner{}.Output(ctx, nil, "version")
	_, err := fmt.Sscanf(version, "git version %d.%d", &major, &minor)
	return err == nil && (major > 2 || minor >= 37)
}

func isPublic(addr netip.Addr) bool {
	// Shared, reserved and benchmark space, and the IPv6 ranges that wrap an IPv4 address.
	for _, special := range []string{
		"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "168.63.129.16/32",
		"::/96", "64:ff9b:1::/48", "2001::/32", "2002::/16", "fec0::/10",
	} {
		if netip.MustParsePrefix(special).Contains(addr) {
			return false
		}
	}
	if raw := addr.As16(); netip.MustParsePrefix("64:ff9b::/96").Contains(addr) {
		return isPublic(netip.AddrFrom4([4]byte(raw[12:])))
	}
	return addr.IsGlobalUnicast() && !addr.IsPrivate()
}

// fetchAs fetches into a scratch repository, so that the server learns nothing of what the project holds.
func (s *Store) fetchAs(ctx context.Context, p *project, f git.Format, from remote, ws policy.Workspace) (git.ID, error) {
	dir, err := s.hold("tmp")
	if err != nil {
		return "", err
	}
	defer s.discard(dir)
	if err := makeBare(dir, f); err != nil {
		return "", err
	}
	run := from.equip(runnerFor(dir))
	depth := max(ws.Depth, 1)
	err = s.withinCap(ctx, dir, func(ctx context.Context) error {
		return run.Run(ctx, nil, nil, "fetch", "--quiet", "--no-tags", "--depth="+strconv.Itoa(depth), "--", from.url, cmp.Or(ws.Ref, "HEAD"))
	})
	if err != nil {
		return "", err
	}
	db := git.Open(ctx, runnerFor(dir), f, filepath.Join(dir, "objects"))
	defer db.Close()
	tip, err := db.Resolve("FETCH_HEAD^{commit}")
	if err != nil {
		return "", fmt.Errorf("--ref does not name a commit: %w", err)
	}
	m := git.Manifest{Start: tip.ID, Base: tip.ID, Origin: ws.Repo}
	if m.Shallow, err = db.Boundary(tip, depth); err != nil {
		return "", err
	}
	if m, err = db.WriteManifest(m); err != nil || p.touch(m.ID.String()) == nil {
		return m.ID, err
	}
	return m.ID, pipe(func(w io.Writer) error { return db.SendSnapshot(ctx, m, nil, w) }, func(r io.Reader) error { return s.receive(ctx, p, m.ID, r) })
}

// withinCap runs fetch, and ends it if dir outgrows the cap. Git has no such limit of its own.
func (s *Store) withinCap(ctx context.Context, dir string, fetch func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	tooLarge := fmt.Errorf("the repository %w: this node takes %s", ErrTooLarge, policy.Size(s.opts.MaxSourceBytes))
	var watcher errgroup.Group
	watcher.Go(func() error {
		tick := time.NewTicker(250 * time.Millisecond)
		defer tick.Stop()
		for sizeOf(dir) <= s.opts.MaxSourceBytes {
			select {
			case <-tick.C:
			case <-ctx.Done():
				return nil
			}
		}
		cancel(tooLarge)
		return tooLarge
	})
	err := fetch(ctx)
	cancel(nil)
	return cmp.Or(watcher.Wait(), err)
}
