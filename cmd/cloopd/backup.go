package main

import (
	"bytes"
	"cmp"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node"
	"github.com/cloopd/cloopd/policy"
)

const passphraseVariable = "CLOOP_PASSPHRASE"

// passphraseFlag returns what reads a backup's passphrase. One that is typed for a new backup is asked for twice.
func (c *cli) passphraseFlag(cmd *cobra.Command, fresh bool) func() (string, error) {
	file := cmd.Flags().String("passphrase-file", "", "read the passphrase from this `file` (or "+passphraseVariable+", or the terminal)")
	return func() (string, error) {
		if text := os.Getenv(passphraseVariable); text != "" && *file == "" {
			return text, nil
		}
		if *file == "" && !isTerminal(os.Stdin) {
			return "", policy.Refuse(policy.Invalid, "a backup is encrypted, and there is no terminal to ask for its passphrase").Hint("--passphrase-file FILE, or %s", passphraseVariable)
		}
		text, err := c.readValue(cmp.Or(*file, "-"), "passphrase", true)
		if err == nil && fresh && *file == "" {
			if again, _ := c.readValue("-", "the same again", true); !bytes.Equal(again, text) {
				err = policy.Refuse(policy.Invalid, "the two passphrases differ")
			}
		}
		return string(policy.TrimValue(text)), err
	}
}

func (c *cli) backupCommand() *cobra.Command {
	var passphrase func() (string, error)
	cmd := command("backup FILE", "Write the mesh's state, secrets and keys to a file, encrypted under a passphrase", 1, 1, c.online(func(args []string) error {
		if args[0] == "-" && isTerminal(os.Stdout) {
			return policy.Refuse(policy.Invalid, "a backup is not for a terminal").Hint("name a file")
		}
		text, err := passphrase()
		if err != nil {
			return err
		}
		defer c.doing("backing up")()
		backup, err := c.client.Backup(c.ctx, text)
		if err != nil {
			return err
		}
		defer backup.Close()
		size, err := save(args[0], backup)
		if err != nil || args[0] == "-" {
			return err
		}
		return c.show(map[string]any{"file": args[0], "bytes": size}, func() {
			c.note("wrote %s, %s; it holds no run's log or files, and only its passphrase opens it", args[0], policy.Size(size))
		})
	}))
	passphrase = c.passphraseFlag(cmd, true)
	return cmd
}

func (c *cli) restoreCommand() *cobra.Command {
	var name string
	var passphrase func() (string, error)
	cmd := command("restore FILE", "Make a stopped or new node the only voter of the mesh in a backup", 1, 1, func(args []string) error {
		opts, err := c.nodeOptions(slog.LevelWarn)
		if err != nil {
			return err
		}
		if opts.Flags.Name = name; name != "" {
			opts.Given = []string{"name"}
		}
		backup, err := openInput(args[0])
		if err != nil {
			return err
		}
		defer backup.Close()
		text, err := passphrase()
		if err != nil {
			return err
		}
		restored, err := node.Restore(opts, backup, text)
		if err != nil {
			return err
		}
		return c.showRecovered(restored, opts.Dir)
	})
	cmd.Flags().StringVar(&name, "name", "", "the `name` of a new node (default: the host's)")
	passphrase = c.passphraseFlag(cmd, false)
	return cmd
}

func (c *cli) rotateKeys([]string) error {
	rotated, err := c.client.RotateKeys(c.ctx)
	if err != nil {
		return err
	}
	return c.show(rotated, func() {
		c.note("the mesh has new keys, so take a new backup: its nodes will not follow one restored from before now")
	})
}
