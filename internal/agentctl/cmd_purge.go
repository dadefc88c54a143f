package agentctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

func (s *session) purge() *cobra.Command {
	var q control.PurgeQuery
	cmd := &cobra.Command{
		Use: "purge --owner NAME", Short: "Remove an owner's flows, and all else that it has, from the switch", Args: cobra.NoArgs,
		Long: "Remove an owner's flows, groups, meters, mirrors, ports and bridges. It works with no agent running.\n\n" +
			"An owner that the running agent has is refused, as the agent would put its flows back.\n" +
			"The core's flows and foreign ones need --force, as guests may depend on them.",
		Example:           "  agentctl purge --owner static_flows --dry-run\n  agentctl purge --owner static_flows\n  agentctl purge --owner foreign --force --dry-run",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			q.Owner = strings.ToLower(q.Owner)
			purged, err := c.Purge(ctx, q)
			if errors.Is(err, control.ErrNoAgent) {
				purged, err = s.purgeDirectly(ctx, q)
			}
			if err != nil {
				return err
			}
			if s.json {
				return printJSON(s.stdout, purged)
			}
			if err := s.printer().printFlows(s.stdout, purged.Flows); err != nil {
				return err
			}
			verb := "removed"
			if q.DryRun {
				verb = "would remove"
			}
			for _, o := range purged.Owned {
				if _, err := fmt.Fprintf(s.stdout, "%s %s %q\n", verb, o.Kind, o.Name); err != nil {
					return err
				}
			}
			_, err = fmt.Fprintf(s.stdout, "%s %d flow(s) and %d group(s) or meter(s)\n", verb, len(purged.Flows), len(purged.Objects))
			return err
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&q.Owner, "owner", "", `whose flows to remove, or "foreign"`)
	flags.BoolVarP(&q.DryRun, "dry-run", "n", false, "show what would be removed, and remove nothing")
	flags.BoolVar(&q.Force, "force", false, "allow the core's flows and foreign ones to be removed")
	_ = cmd.MarkFlagRequired("owner")
	s.completeFlags(cmd, ownerNames, "owner")
	return cmd
}

// purgeDirectly holds the agents' lock on the switch, as a missing socket is no proof that none is running.
func (s *session) purgeDirectly(ctx context.Context, q control.PurgeQuery) (control.Purged, error) {
	// Run would go on trying a database that is not there.
	if _, err := vswitch.Snapshot(ctx, s.db); err != nil {
		return control.Purged{}, err
	}
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	db := vswitch.New(s.db, logrus.NewEntry(quiet))
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	running.Go(func() { stop(db.Run(ctx)) })

	if err := db.AwaitConnected(ctx); errors.Is(context.Cause(ctx), vswitch.ErrLocked) {
		return control.Purged{}, control.Refusal("an agent is at work on this switch, though not at " + s.socket + "; give its --socket or --config-file")
	} else if err != nil {
		return control.Purged{}, err
	}
	sw, err := flowdump.Direct(db, s.db.RunDir, false)
	if err != nil {
		return control.Purged{}, err
	}
	return sw.Purge(ctx, q)
}
