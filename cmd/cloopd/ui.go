package main

import (
	"bufio"
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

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
