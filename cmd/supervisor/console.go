package main

import (
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newConsoleCommand) }

func newConsoleCommand(a *app) *cobra.Command {
	var request operator.ConsoleRequest
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a single-use link to the web console",
		Long: `Print a link that signs one browser in to the console, as you. It needs the service.

With [people], the browser can do what your role allows. Without, it can only
read, unless you give --act. Policy changes, pairings and memories are always
settled in a terminal.`,
		Example: `  supervisor console
  supervisor console --act`,
		Args: cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			link, err := client.Post[api.ConsoleLink](cmd.Context(), c, "/v1/console", request)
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
	cmd.Flags().BoolVar(&request.Act, "act", false, "let the browser approve, deny, stop, apply and discard")
	return cmd
}
