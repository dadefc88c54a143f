package agentctl

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

func init() {
	register((*session).agents, (*session).chassis)
	registerVariant(ovnmonitor, "ports", (*session).logicalPorts)
	registerVariant(ovnmonitor, "status", (*session).monitorStatus)
}

// listFromMonitor prints the list at a route, with a warning if it may be out of date.
func listFromMonitor[T any](ctx context.Context, s *session, c *control.Client, route string, heading []string, cells func(T) []string) error {
	list, err := control.Get[[]T](ctx, c, route)
	if err != nil {
		return err
	}
	if status, err := control.Get[control.MonitorStatus](ctx, c, control.RouteMonitorStatus); err == nil &&
		(!status.Northbound.Connected || !status.Southbound.Connected) {
		_, _ = fmt.Fprintf(s.stderr, "agentctl: this may be out of date: %s\n", plain(strings.Join(status.Problems, "; ")))
	}
	if s.json {
		return printJSON(s.stdout, list)
	}
	t := newTable(s.stdout, heading...)
	for _, item := range list {
		t.row(cells(item)...)
	}
	return t.end()
}

func (s *session) agents() *cobra.Command {
	var probe bool
	var wait time.Duration
	cmd := &cobra.Command{
		Use: "agents", Short: "List the agents of an OVN cloud, and whether each is alive", Args: cobra.NoArgs,
		Long: "List the agents of an OVN cloud as ovnmonitor knows them, in the columns of \"openstack network agent list\".\n\n" +
			"An agent that has crashed looks alive until someone raises nb_cfg. neutron-server does that when it is asked for\n" +
			"its agents. Without one, use --probe.",
		Example: "  agentctl agents\n  agentctl agents --probe --json",
		RunE: s.actionOn(ovnmonitor, func(ctx context.Context, c *control.Client, _ []string) error {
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
		}),
	}
	cmd.Flags().BoolVar(&probe, "probe", false, "first raise nb_cfg in the Northbound database, and wait for the agents' answers")
	cmd.Flags().DurationVar(&wait, "wait", 15*time.Second, "how long each of the probe's two rounds waits; a metadata agent may take 10s")
	return cmd
}

func (s *session) chassis() *cobra.Command {
	return &cobra.Command{
		Use: "chassis", Short: "List the chassis of an OVN cloud, with their hostnames and physical networks", Args: cobra.NoArgs,
		Example: "  agentctl chassis\n  agentctl chassis --json",
		RunE: s.actionOn(ovnmonitor, func(ctx context.Context, c *control.Client, _ []string) error {
			heading := []string{"CHASSIS", "HOSTNAME", "PHYSNETS", "GATEWAY", "ZONES"}
			return listFromMonitor(ctx, s, c, control.RouteMonitorChassis, heading, func(c control.Chassis) []string {
				return []string{c.Name, c.Hostname, strings.Join(c.Physnets, ","), strconv.FormatBool(c.Gateway), strings.Join(c.AvailabilityZones, ",")}
			})
		}),
	}
}

func (s *session) logicalPorts(ctx context.Context, c *control.Client, _ []string) error {
	heading := []string{"PORT", "STATUS", "ENABLED", "TYPE", "HOST", "NETWORK", "OWNER", "DEVICE"}
	return listFromMonitor(ctx, s, c, control.RouteMonitorPorts, heading, func(p control.LogicalPort) []string {
		return []string{p.ID, p.Status, strconv.FormatBool(p.Enabled), p.Type, p.Host, p.NetworkID, p.DeviceOwner, p.DeviceID}
	})
}

func (s *session) monitorStatus(ctx context.Context, c *control.Client, _ []string) error {
	status, err := control.Get[control.MonitorStatus](ctx, c, control.RouteMonitorStatus)
	if err != nil {
		return err
	}
	well := status.State == control.Ready || status.State == control.Watching
	if s.json {
		return answer(well, printJSON(s.stdout, status))
	}
	role := "standby"
	if status.HoldsLock {
		role = "holds the lock"
	} else if len(status.Sinks) == 0 {
		role = "reports to nobody, as no sink is on"
	}
	t := newTable(s.stdout, "State:", status.State)
	t.row("Monitor:", fmt.Sprintf("%s on %s, pid %d, up %s", status.Version, status.Host, status.PID, time.Duration(status.UptimeSeconds)*time.Second))
	t.row("Role:", role)
	t.row("Northbound:", status.Northbound.Endpoint)
	t.row("Southbound:", status.Southbound.Endpoint)
	t.row("Ports:", fmt.Sprintf("%d, of which %d active", status.Ports, status.ActivePorts))
	for _, sink := range status.Sinks {
		t.row("Sink:", fmt.Sprintf("%s: %d pending, %d delivered, %d dropped, %d failed requests", sink.Name, sink.Pending, sink.Delivered, sink.Dropped, sink.Failures))
	}
	for _, problem := range status.Problems {
		t.row("Problem:", problem)
	}
	return answer(well, t.end())
}
