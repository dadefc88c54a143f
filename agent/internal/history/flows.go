package history

import (
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

var _ flowmgr.Historian = (*Recorder)(nil)

type counts struct{ added, deleted int }

// subject is the Kind and ID of the event that some flows belong to.
type subject struct{ kind, id string }

// tally holds the core's writes until an event takes them.
type tally struct {
	mu      sync.Mutex
	written map[subject]counts
}

func subjectOf(s cookie.Scope) subject {
	if id, isAddressGroup := strings.CutPrefix(s.ID, "address-group "); isAddressGroup && s.Kind == cookie.Named {
		return subject{control.EventMembers, id}
	}
	if id, isTunnel := strings.CutPrefix(s.ID, "tunnel "); isTunnel && s.Kind == cookie.Named {
		return subject{control.EventTunnel, id}
	}
	switch {
	case s.Kind == cookie.Port:
		return subject{control.EventPort, s.ID}
	case s.Kind == cookie.Network:
		return subject{control.EventNetwork, s.ID}
	case s.Kind == cookie.SecurityGroup && strings.HasPrefix(s.Part, "member "):
		return subject{control.EventMembers, s.ID}
	case s.Kind == cookie.SecurityGroup:
		return subject{control.EventGroup, s.ID}
	}
	return subject{}
}

func (t *tally) add(s subject, w flowmgr.Written) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.written == nil {
		t.written = map[subject]counts{}
	}
	before := t.written[s]
	t.written[s] = counts{before.added + w.Added, before.deleted + w.Deleted}
}

func (t *tally) take(e control.Event) counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := subject{e.Kind, e.ID}
	taken := t.written[s]
	delete(t.written, s)
	return taken
}

// endPass forgets the writes that no event has taken, but for those of a port, whose status may follow in a later pass.
func (t *tally) endPass(hasPort func(id string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.written, func(s subject, _ counts) bool { return s.kind != control.EventPort || !hasPort(s.id) })
}

// Wrote implements flowmgr.Historian. An extension writes in its own time, so what it does for a port is an event of its own.
func (r *Recorder) Wrote(w flowmgr.Written) {
	s := subjectOf(w.Scope)
	if !w.Owner.Extension {
		r.tally.add(s, w)
	} else if s.kind == control.EventPort {
		r.journal.Add(control.Event{
			Kind: control.EventFlows, ID: s.id, What: "extension " + w.Owner.Name + " changed the port's flows", FlowsAdded: w.Added, FlowsDeleted: w.Deleted,
		})
	}
}

// Drifted implements flowmgr.Historian.
func (r *Recorder) Drifted(bridge string, e flowmgr.Edits) {
	event := editsEvent(control.EventDrift, bridge, "someone changed %d flow(s) of ours, which are restored", e)
	event.FlowsAdded = e.Count
	r.journal.Add(event)
}

// SawForeign implements flowmgr.Historian.
func (r *Recorder) SawForeign(bridge string, e flowmgr.Edits) {
	r.journal.Add(editsEvent(control.EventForeign, bridge, "%d foreign flow(s) came, went or changed", e))
}

func editsEvent(kind, bridge, format string, edits flowmgr.Edits) control.Event {
	text := func(f *flow.Flow) string {
		if f == nil {
			return ""
		}
		return f.String()
	}
	e := control.Event{Kind: kind, ID: bridge, What: fmt.Sprintf(format, edits.Count), MoreChanges: edits.Count - len(edits.First)}
	for _, c := range edits.First {
		e.Changes = append(e.Changes, control.Change{Item: "flow", Was: text(c.Old), Now: text(c.New)})
	}
	return e
}
