package agentctl

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) resync() *cobra.Command {
	return &cobra.Command{
		Use: "resync", Short: "Have the agent go over everything again", Args: cobra.NoArgs,
		Long: "Have the agent read the switch anew, make all flows again and hand every port to the extensions again.\n" +
			"It writes only what differs, so traffic is not disturbed. It also asks Neutron for everything again, waits for the answers,\n" +
			"and lists what they changed. The exit code is 1 if the server does not answer.",
		Example: "  agentctl resync && agentctl diff",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			written, err := c.Resync(ctx)
			if err != nil {
				return suspectServer(err)
			}
			if s.json {
				return printJSON(s.stdout, written)
			}
			t := table.New(s.stdout, "BRIDGE", "ADDED", "DELETED")
			var changes []control.Mismatch
			for _, b := range written {
				t.Row(b.Bridge, number(b.Added), number(b.Deleted))
				changes = append(changes, b.Changes...)
			}
			if err := t.Flush(); err != nil || len(changes) == 0 {
				return err
			}
			_, _ = fmt.Fprintln(s.stdout)
			return s.printMismatches(changes, "WAS", "NOW")
		}),
	}
}
