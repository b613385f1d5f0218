package main

import "github.com/spf13/cobra"

func (c *cli) installCommand() *cobra.Command { return &cobra.Command{Use: "install", Hidden: true} }
