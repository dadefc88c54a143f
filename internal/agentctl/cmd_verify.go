package agentctl

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) verify() *cobra.Command {
	return &cobra.Command{
		Use: "verify", Short: "Compare what this host knows with what the server says now", Args: cobra.NoArgs,
		Long: "Ask Neutron afresh, or read the network files, and list where this host differs, by port, rule and remote. It changes nothing.\n" +
			"The exit code is 4 if there is a difference, and 1 if the server does not answer.",
		Example: "  agentctl verify\n  agentctl verify >/dev/null || agentctl resync",
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			verified, err := c.Verify(ctx)
			if err != nil {
				return suspectServer(err)
			}
			same := len(verified.Differences) == 0
			if s.json {
				return answer(same, printJSON(s.stdout, verified))
			}
			if same {
				s.remark("no difference from the server was found")
			} else {
				err = s.printMismatches(verified.Differences, "THIS HOST", "SERVER")
			}
			for _, what := range verified.Unchecked {
				s.remark("not checked: %s", what)
			}
			return answer(same, err)
		}),
	}
}

// suspectServer names the likely cause when a command that waits for the server runs out of time.
func suspectServer(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("neutron-server or the agent does not answer: %w", err)
	}
	return err
}

func (s *session) printMismatches(all []control.Mismatch, hostHeading, serverHeading string) error {
	const maxPorts = 3
	t := table.New(s.stdout, "KIND", "ID", "ITEM", hostHeading, serverHeading, "PORTS")
	for _, m := range all {
		ports := strings.Join(m.Ports[:min(len(m.Ports), maxPorts)], ",")
		if len(m.Ports) > maxPorts {
			ports += fmt.Sprintf(" and %d more", len(m.Ports)-maxPorts)
		}
		t.Row(m.Kind, m.ID, m.Item, m.Host, m.Server, ports)
	}
	return t.Flush()
}
