package agentctl

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) agents() *cobra.Command {
	var probe bool
	var wait time.Duration
	cmd := &cobra.Command{
		Use: "agents", Short: "List the agents of an OVN cloud, and whether each is alive", Args: cobra.NoArgs,
		Long: "List the agents of an OVN cloud as ovnmonitor knows them, in the columns of \"openstack network agent list\".\n\n" +
			"An agent that has crashed looks alive until someone raises nb_cfg. neutron-server does that when it is asked for\n" +
			"its agents. Without one, use --probe.",
		Example: "  agentctl agents\n  agentctl agents --probe --json",
		RunE: s.actionOn(bodies{ovnmonitor: func(ctx context.Context, c *control.Client, _ []string) error {
			if probe {
				if err := s.probeAgents(ctx, c, wait); err != nil {
					return err
				}
			}
			heading := []string{"ID", "Agent Type", "Host", "Availability Zone", "Alive", "State", "Binary"}
			return listFromMonitor(ctx, s, c, control.RouteMonitorAgents, heading, func(a control.NetworkAgent) []string {
				alive := "XXX"
				if a.Alive {
					alive = ":-)"
				}
				return []string{a.ID, a.Type, a.Host, a.AvailabilityZone, alive, "UP", a.Binary}
			})
		}}),
	}
	cmd.Flags().BoolVar(&probe, "probe", false, "first raise nb_cfg in the Northbound database, and wait for the agents' answers")
	cmd.Flags().DurationVar(&wait, "wait", 15*time.Second, "how long each of the probe's two rounds waits; a metadata agent may take 10s")
	return cmd
}
