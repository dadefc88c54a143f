package agentctl

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func (s *session) chassis() *cobra.Command {
	return &cobra.Command{
		Use: "chassis", Short: "List the chassis of an OVN cloud, with their hostnames and physical networks", Args: cobra.NoArgs,
		Example: "  agentctl chassis\n  agentctl chassis --json",
		RunE: s.actionOn(bodies{ovnmonitor: func(ctx context.Context, c *control.Client, _ []string) error {
			heading := []string{"CHASSIS", "HOSTNAME", "PHYSNETS", "GATEWAY", "ZONES"}
			return listFromMonitor(ctx, s, c, control.RouteMonitorChassis, heading, func(c control.Chassis) []string {
				return []string{c.Name, c.Hostname, strings.Join(c.Physnets, ","), strconv.FormatBool(c.Gateway), strings.Join(c.AvailabilityZones, ",")}
			})
		}}),
	}
}
