package main

import (
	"bufio"
	"errors"
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/server"
	"github.com/cloopd/cloopd/node/web"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) uiCommand() *cobra.Command {
	var port uint16
	var noOpen bool
	cmd := command("ui [flags]", "Open the dashboard in a browser, with your own rights", 0, 0, c.online(func([]string) error {
		ctx, stop := c.untilSignal()
		defer stop()
		proxy := c.client.Proxy(server.WriteFailure)
		proxy.ErrorLog = log.New(io.Discard, "", 0) // the page reports a reply that was cut
		site, err := web.ListenLocal(port, proxy)
		if err != nil {
			return err
		}
		printLink := func() error {
			link := site.Link()
			return c.show(map[string]string{"url": link}, func() { fmt.Println(link) })
		}
		if err := printLink(); err != nil {
			return err
		}
		c.note("the link works once, within %s; Enter prints another, and Ctrl-C ends every session", policy.Duration(web.LinkLifetime))
		if !noOpen && isTerminal(os.Stdout) {
			defer openBrowser(site.Link)()
		}
		signal.Ignore(syscall.SIGTTIN) // in the background, reading fails and does not stop the job
		go func() {                    // until the process ends
			for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
				_ = printLink() // nobody reads it
			}
		}()
		return site.Serve(ctx)
	}))
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on this `port` of 127.0.0.1 (default: any)")
	cmd.Flags().BoolVar(&noOpen, "no-open", false, "only print the link")
	return cmd
}

// openBrowser does its best to open a link. It goes by a private file, since other users can read a command's arguments.
func openBrowser(link func() string) (cleanUp func()) {
	opener := "open"
	if runtime.GOOS != "darwin" {
		if opener = "xdg-open"; os.Getenv("DISPLAY") == "" && os.Getenv("WAYLAND_DISPLAY") == "" {
			return func() {}
		}
	}
	page, err := os.CreateTemp("", "cloopd-ui-*.html")
	if err != nil {
		return func() {}
	}
	defer page.Close()
	if _, err := fmt.Fprintf(page, `<!doctype html><meta http-equiv="refresh" content="0;url=%s">`, html.EscapeString(link())); err == nil {
		browser := exec.Command(opener, page.Name())
		browser.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C is not for the browser
		go browser.Run()                                         //nolint:errcheck // the link has been printed too
	}
	return func() { os.Remove(page.Name()) }
}

// webFlags are the flags of up that describe the shared listener.
func webFlags(config *datadir.Config) *pflag.FlagSet {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags = false
	file := func(to *string, name, usage string) {
		f.Func(name, usage, func(path string) (err error) {
			if *to = path; path != "" {
				*to, err = filepath.Abs(path)
			}
			return err
		})
	}
	f.StringVar(&config.APIListen, "api-listen", "", "serve the API and the dashboard under TLS on this `HOST:PORT`")
	f.StringArrayVar((*[]string)(&config.APIHost), "api-host", nil, "a `name` or address that it answers to (default: the host's name)")
	file(&config.APICert, "api-cert", "its certificate, a PEM `file` (default: a self-signed one)")
	file(&config.APIKey, "api-key", "the `file` with that certificate's key")
	f.StringVar(&config.OIDCIssuer, "oidc-issuer", "", "let people sign in with the OIDC issuer at this `URL`")
	f.StringVar(&config.OIDCClientID, "oidc-client-id", "", "the client's `ID` at the issuer")
	file(&config.OIDCSecretFile, "oidc-secret-file", "the `file` with the client's secret, if it has one")
	f.Func("oidc-role", "give a group a role, as `GROUP=ROLE`; nobody else gets in", func(pair string) error {
		at := strings.LastIndexByte(pair, '=')
		if at < 1 {
			return errors.New("want GROUP=ROLE")
		}
		if config.OIDCRole == nil {
			config.OIDCRole = map[string]string{}
		}
		config.OIDCRole[pair[:at]] = pair[at+1:]
		return nil
	})
	f.StringVar(&config.OIDCGroupsClaim, "oidc-groups-claim", "", "the `claim` of the ID token that lists groups (default: groups)")
	f.StringArrayVar((*[]string)(&config.OIDCScope), "oidc-scope", nil, "ask for this `scope` besides openid, email and profile")
	return f
}
