package main

import (
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newConsoleCommand) }

func newConsoleCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Print a single-use link to the read-only web console",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			link, err := client.Post[api.ConsoleLink](cmd.Context(), c, "/v1/console", client.Empty{})
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(link)
			}
			address, err := url.Parse(link.URL)
			if err != nil {
				return err
			}
			_, err = fmt.Println(link.URL)
			if term.IsTerminal(int(os.Stderr.Fd())) {
				fmt.Fprintf(os.Stderr, "The link works once, until %s. From another machine, first run:\n  ssh -N -L %s:%s THIS-MACHINE\n",
					link.Expires.Local().Format(time.TimeOnly), address.Port(), address.Host)
			}
			return err
		}),
	}
}
