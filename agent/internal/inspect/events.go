package inspect

import (
	"context"
	"errors"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/events"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
)

// History returns the events that a query asks for. A port that is plugged in outranks one that has gone.
func (in *Inspector) History(_ context.Context, q control.EventQuery) ([]control.Event, error) {
	var port events.Port
	after := q.After
	if q.Port != "" {
		id, err := in.findPortID(q.Port)
		if errors.Is(err, flowdump.ErrNoPort) {
			after = 0
		} else if err != nil {
			return nil, err
		}
		b := in.Source.Port(id).Port
		port = events.Port{ID: id, Related: append([]string{b.NetworkID}, b.SecurityGroups...)}
	}
	history, err := in.Events.After(after)
	if err != nil && len(history) == 0 {
		return nil, err
	}
	if q.Port != "" && port.ID == "" {
		port, err = events.FindPort(history, q.Port)
		if err != nil {
			return nil, err
		}
	}
	return events.Select(history, q, port), nil
}
