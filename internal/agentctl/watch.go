package agentctl

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

const minInterval = 100 * time.Millisecond

type watch struct {
	on       bool
	interval time.Duration
	count    uint
}

// movement is a flow whose counters have moved.
type movement struct {
	Time time.Time `json:"time"`
	control.Flow
	NewPackets uint64 `json:"new_packets"`
	// total counts the packets since the watch began.
	total uint64
}

type flowKey struct {
	bridge, match   string
	table, priority int
}

// counters follows the flows from one dump to the next.
type counters map[flowKey]movement

// advance returns the flows that have moved at any time since the first dump.
func (c *counters) advance(flows []control.Flow) (moved []movement) {
	next, now := make(counters, len(flows)), time.Now()
	for _, f := range flows {
		key, m := flowKey{f.Bridge, f.Match, f.Table, f.Priority}, movement{Time: now, Flow: f}
		if old := (*c)[key]; *c != nil {
			// A flow that was written anew counts from zero.
			m.NewPackets = f.Packets
			if f.Packets >= old.Packets {
				m.NewPackets -= old.Packets
			}
			m.total = old.total + m.NewPackets
		}
		next[key] = m
		if m.total > 0 {
			moved = append(moved, m)
		}
	}
	*c = next
	return moved
}

// untilInterrupted frees a command from --timeout.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.WithoutCancel(ctx), os.Interrupt, syscall.SIGTERM)
}

// watchFlows outlasts restarts of the agent and the switch. Only a first look that fails ends it.
func (s *session) watchFlows(ctx context.Context, c *control.Client, q control.FlowQuery, w watch) error {
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	var seen counters
	for look := uint(0); ; look++ {
		limited, cancel := context.WithTimeout(ctx, s.timeout)
		flows, err := s.readFlows(limited, c, q)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil // An interrupt is how a watch ends.
		case err != nil && look == 0:
			return err
		case err != nil:
			s.remark("%v", err)
		default:
			if err := s.showMovements(seen.advance(flows), len(flows), look == 0); err != nil {
				return err
			}
		}
		if w.count > 0 && look == w.count {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(w.interval):
		}
	}
}

func (s *session) showMovements(moved []movement, watched int, first bool) error {
	if width, height := s.screen(); width > 0 && !s.json {
		return s.redraw(moved, watched, height)
	}
	if first {
		s.remark("watching %d flows", watched)
	}
	t := s.newTable()
	for _, m := range moved {
		if m.NewPackets == 0 {
			continue
		}
		if !s.json {
			t.Cells(text(m.Time.Format(time.TimeOnly)), text("+"+number(m.NewPackets)), text(m.Bridge), text(tableOf(m.Flow)), ownerOf(m.Flow),
				text(servesOf(m.Flow)), text(flowText(m.Flow)))
		} else if err := printJSONLine(s.stdout, m); err != nil {
			return err
		}
	}
	return t.Flush()
}

// redraw keeps a flow on the screen once it has moved, so that a single packet is not missed. If there is no
// room for all, it shows those that move now.
func (s *session) redraw(moved []movement, watched, height int) error {
	const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	p := s.printer()
	lines := p.movementLines(moved)
	if moving := slices.DeleteFunc(slices.Clone(moved), func(m movement) bool { return m.NewPackets == 0 }); len(lines) > height-2 && len(moving) > 0 {
		lines = p.movementLines(moving)
	}
	if room := max(height-3, 1); len(lines) > room+1 {
		lines = append(lines[:room], p.Paint(table.Yellow, fmt.Sprintf("%d more lines; narrow with --port, --owner or --table", len(lines)-room)))
	}
	title := fmt.Sprintf("%s  %d of %d flows have moved. Ctrl-C ends.", time.Now().Format(time.TimeOnly), len(moved), watched)
	// A line that fills the width would lose its last character to a clearing that came after it.
	_, err := io.WriteString(s.stdout, home+clearLine+strings.Join(append([]string{title}, lines...), "\n"+clearLine)+"\n"+clearBelow)
	s.lastRemark = ""
	return err
}

func (p printer) movementLines(moved []movement) []string {
	if len(moved) == 0 {
		return nil
	}
	var out bytes.Buffer
	t := p.newFlowTable(&out, "NOW", "TOTAL")
	for _, m := range moved {
		now := coloured("", table.Faint)
		if m.NewPackets > 0 {
			now = coloured("+"+number(m.NewPackets), table.Bold+";"+table.Yellow)
		}
		t.add(m.Flow, now, text(number(m.total)))
	}
	_ = t.Flush() // A buffer takes all.
	return strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
}
