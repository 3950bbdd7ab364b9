package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/archive"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/wire"
	"agent-supervisor/internal/workspace"
)

func init() { verbs = append(verbs, newCopyCommand) }

func newCopyCommand(a *app) *cobra.Command {
	var request operator.CopyRequest
	cmd := &cobra.Command{
		Use:   "cp [flags] SOURCE TARGET",
		Short: "Copy a file or folder into or out of a sandbox",
		Long: `Copy a file, a link or a whole folder. A path that starts with : is in the
sandbox, where a relative one starts at the workspace. As with cp -r, a TARGET
that is a folder gets SOURCE inside it, and SOURCE/. stands for what a folder
holds. Modes, times and links are kept.

The policy's write key decides a copy into the sandbox. The exit code is 126 if
that is denied or declined, and 1 after any other failure.`,
		Example: `  supervisor cp --agent coder data.csv :
  supervisor cp --here :dist ./site
  supervisor cp --session work :/tmp/report.pdf .`,
	}
	addCommandTargetFlags(cmd, &request.Target)
	addYesFlag(cmd, &request.Target)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) != 2 || strings.HasPrefix(args[0], ":") == strings.HasPrefix(args[1], ":") || args[0] == "" || args[1] == "" {
			return usageError(cmd, errors.New("give two paths, and start the one in the sandbox with a colon"))
		}
		host, inside := args[1], args[0][1:]
		if request.In = strings.HasPrefix(args[1], ":"); request.In {
			host, inside = args[0], args[1][1:]
			if _, err := os.Lstat(host); err != nil {
				return fault.Errorf("cannot copy %s: %w", host, errors.Unwrap(err)).Hint("check the path")
			}
			if a.local != nil && config.Inside(path.Clean(inside), "/tmp") {
				warn(fault.Join("warning: with no service, the sandbox's /tmp ends with this copy", "start one with: supervisor serve"))
			}
		}
		if inside = cmp.Or(inside, "."); inside == config.WorkspacePath { // which may be a link
			inside += "/"
		}
		request.Host, request.Inside = workspace.Path(host), workspace.Path(inside)
		if dir, err := os.Getwd(); err == nil && !path.IsAbs(host) { // not cleaned, for its end has a meaning
			request.Host = workspace.Path(strings.TrimSuffix(dir, "/") + "/" + strings.TrimPrefix(host, "./"))
			if host == "./" {
				request.Host += "./"
			}
		}
		return a.copy(cmd.Context(), c, request, host)
	})
	return cmd
}

func (a *app) copy(ctx context.Context, c *client.Client, request operator.CopyRequest, host string) error {
	var own error
	handlers := client.Handlers{Notice: warn, Event: func(event json.RawMessage) error {
		var offer wire.Offer
		if own = json.Unmarshal(event, &offer); own == nil {
			own = moveArchive(ctx, c, offer, request, host)
		}
		if errors.Is(own, archive.ErrCut) {
			return nil // the result says why
		}
		return own
	}}
	if asker := cli.FindPerson(false); asker != nil {
		request.Prompt, handlers.Approve = true, asker.Approve
	}
	result, err := client.Stream[core.Result](ctx, c, "/v1/cp", request, handlers)
	if err != nil {
		return err
	}
	if own != nil && result.Status == core.StatusExited && result.ExitCode == 0 {
		return own
	}
	return a.reportFileResult(result)
}

func moveArchive(ctx context.Context, c *client.Client, offer wire.Offer, request operator.CopyRequest, host string) error {
	const buffer = 256 << 10
	conn, err := c.Tunnel(ctx, offer)
	if err != nil {
		return err
	}
	defer conn.Close()
	skipped := func(name string) { warn("skipped " + escape.Line(name) + ", which is not a file, a folder or a link") }
	if !request.In {
		return archive.Unpack(bufio.NewReaderSize(conn, buffer), archive.Host, string(request.Inside), host, skipped)
	}
	to := bufio.NewWriterSize(conn, buffer)
	if err = archive.Pack(to, archive.Host, host, skipped); to.Flush() != nil {
		return cmp.Or(err, archive.ErrCut)
	}
	return err
}

// reportFileResult ends a verb that ran no command, and so has no exit code to pass on.
func (a *app) reportFileResult(result core.Result) error {
	if a.json {
		if err := printJSON(result); err != nil {
			return err
		}
	} else if cli.ReportResult(result); result.Status == core.StatusExited && result.ExitCode != 0 {
		warn(result.Reason)
	}
	if result.Status == core.StatusDenied || result.Status == core.StatusDeclined {
		return cli.ExitError(result.ExitCode)
	}
	return cli.ExitError(min(result.ExitCode, 1))
}
