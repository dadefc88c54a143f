package agentctl

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/events"
)

const followInterval = 500 * time.Millisecond

func (s *session) events() *cobra.Command {
	var (
		q      control.EventQuery
		since  time.Duration
		follow bool
	)
	cmd := &cobra.Command{
		Use: "events", Short: "Show what has changed on this host, and when", Args: cobra.NoArgs,
		Long: "Show the history of ports, groups, rules, members, policies, tunnels, connections, drift, foreign flows and faults, oldest first.\n" +
			"It outlasts restarts, and can be read while no agent runs. With --json, each event is one line.",
		Example: "  agentctl events --since 10m\n  agentctl events --port 192.0.2.11 --follow\n  agentctl events --json | grep req-8d2c",
		PreRunE: func(*cobra.Command, []string) error {
			if since < 0 {
				return errors.New("--since must not be negative; write it like 10m or 2h")
			}
			if since > 0 {
				q.Since = time.Now().Add(-since)
			}
			return nil
		},
		RunE: s.action(func(ctx context.Context, c *control.Client, _ []string) error {
			if follow {
				return s.followEvents(ctx, c, q)
			}
			return s.showEvents(ctx, c, &q)
		}),
	}
	flags := cmd.Flags()
	flags.DurationVar(&since, "since", 0, "how far to look back, such as 10m (default: all that is kept)")
	flags.StringVar(&q.Port, "port", "", "only what bears on this port, even if it has gone: "+portSyntax)
	flags.BoolVarP(&follow, "follow", "f", false, "go on showing events as they come")
	s.completeFlags(cmd, portNames, "port")
	return cmd
}

// readEvents reads the files if no agent runs.
func (s *session) readEvents(ctx context.Context, c *control.Client, q control.EventQuery) ([]control.Event, error) {
	found, err := c.Events(ctx, q)
	if !errors.Is(err, control.ErrNoAgent) {
		return found, err
	}
	history, readErr := events.Read(events.Dir(filepath.Dir(s.socket)))
	if len(history) == 0 {
		return nil, errors.Join(err, readErr)
	}
	var port events.Port
	if q.Port != "" {
		port, readErr = events.FindPort(history, q.Port)
		if readErr != nil {
			return nil, readErr
		}
	}
	s.remark("no agent is running; this is the history that it has left")
	return events.Select(history, q, port), nil
}

// showEvents moves the query past what it has shown.
func (s *session) showEvents(ctx context.Context, c *control.Client, q *control.EventQuery) error {
	found, err := s.readEvents(ctx, c, *q)
	if err != nil {
		return err
	}
	for _, e := range found {
		q.After = e.Sequence
		if err := s.printEvent(e); err != nil {
			return err
		}
	}
	return nil
}

// showNews asks q, for which the agent may have to read its whole history, only if any event at all has come.
func (s *session) showNews(ctx context.Context, c *control.Client, all, q *control.EventQuery) error {
	news, err := s.readEvents(ctx, c, *all)
	if err != nil || len(news) == 0 {
		return err
	}
	if err := s.showEvents(ctx, c, q); err != nil {
		return err
	}
	all.After = news[len(news)-1].Sequence
	q.After = max(q.After, all.After)
	return nil
}

// followEvents outlasts restarts of the agent.
func (s *session) followEvents(ctx context.Context, c *control.Client, q control.EventQuery) error {
	var all control.EventQuery
	if err := s.showNews(ctx, c, &all, &q); err != nil {
		return err
	}
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followInterval):
		}
		limited, cancel := context.WithTimeout(ctx, s.timeout)
		err := s.showNews(limited, c, &all, &q)
		cancel()
		if err != nil && ctx.Err() == nil {
			s.remark("%v", err)
		}
	}
}

func (s *session) printEvent(e control.Event) error {
	if s.json {
		return printJSONLine(s.stdout, e)
	}
	p := s.printer()
	words := func(text string) string { return p.shorten(table.Printable(text)) }
	var out strings.Builder
	fmt.Fprintf(&out, "%s  %s: %s", e.Time.Local().Format(time.StampMilli), p.Paint(table.Bold, words(strings.TrimSpace(e.Kind+" "+e.ID))), words(e.What))
	if e.FlowsAdded+e.FlowsDeleted > 0 {
		fmt.Fprintf(&out, " (flows +%d -%d)", e.FlowsAdded, e.FlowsDeleted)
	}
	for _, id := range e.Requests {
		out.WriteString(" " + p.Paint(table.Faint, table.Printable(id)))
	}
	for _, c := range e.Changes {
		out.WriteString("\n    " + words(c.String()))
	}
	if e.MoreChanges > 0 {
		fmt.Fprintf(&out, "\n    and %d more", e.MoreChanges)
	}
	if e.Skipped > 0 {
		fmt.Fprintf(&out, "\n    %d events of this kind came too fast before it, and were not kept", e.Skipped)
	}
	_, err := fmt.Fprintln(s.stdout, out.String())
	return err
}
