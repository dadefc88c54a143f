package neutron

import (
	"context"
	"errors"
	"time"

	"github.com/l2agent/l2agent/internal/oslo"
)

// rehearse prepares the Source for a bus that sends only reads. The server names the other hosts only in
// answer to writes, so neither the mesh nor any l2population table ever counts as complete, and the agent
// keeps what it finds on the switch.
func (s *Source) rehearse() {
	const never = 365 * 24 * time.Hour
	s.bus, s.l2pop.grace = rehearsal{s.bus}, never
	for _, p := range s.mesh.types {
		p.wanted = false
	}
}

// rehearsal answers in the server's place to the reports that the bus withholds.
type rehearsal struct{ messageBus }

func (r rehearsal) Call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	err := r.messageBus.Call(ctx, to, method, args, result)
	if !errors.Is(err, oslo.ErrWithheld) || method != "report_state" && method != statusMethod {
		return err
	}
	// An answer, even of ours, would pass for a sign of the server's life.
	var alive bool
	if err := r.messageBus.Call(ctx, oslo.Target{Topic: reportsTopic, Version: "1.2"}, greetingMethod, struct{}{}, &alive); err != nil {
		return err
	}
	if answer, isText := result.(*string); isText {
		*answer = "alive"
	}
	return nil
}

// Withheld lists the methods that a dry run has not sent.
func (b lentBus) Withheld() []string { return b.bus.Withheld() }
