// Package history turns what the loop and the flow managers see into events: what has changed, at whose request, and
// with how many flows written.
//
// A Recorder belongs to the loop's goroutine, except for the methods in flows.go.
package history

import (
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/events"
	"github.com/l2agent/l2agent/internal/source"
)

// Recorder remembers what the Source last said of the ports and of all that they use, in order to tell what has changed.
type Recorder struct {
	source  source.Source
	journal *events.Journal
	log     *logrus.Entry

	known source.View
	// users counts the ports of each group and network.
	users map[string]int
	// links holds the last words about each connection.
	links         map[string]string
	reconnections uint64
	// pending holds the events of this pass, whose flows are yet to be written.
	pending []control.Event
	tally   tally
}

// New returns a Recorder that knows nothing yet.
func New(src source.Source, journal *events.Journal, log *logrus.Entry) *Recorder {
	return &Recorder{source: src, journal: journal, log: log, known: source.ViewOf(src, nil), users: map[string]int{}, links: map[string]string{}}
}

// Note records something that has happened in this pass.
func (r *Recorder) Note(kind, id, what string) {
	r.pending = append(r.pending, control.Event{Kind: kind, ID: id, What: what})
}

// Tunnel records that a peer is let in, or no longer.
func (r *Recorder) Tunnel(peer string, open bool) {
	what := "removed"
	if open {
		what = "added"
	}
	r.Note(control.EventTunnel, peer, what)
}

// Link records the state of a connection, whenever that is new. One that is well from the start is no news.
func (r *Recorder) Link(kind, name, problem string) {
	if problem == r.links[name] {
		return
	}
	r.links[name] = problem
	if problem == "" {
		problem = "is well"
	}
	r.Note(kind, name, problem)
}

// SourceHealth is Link for the Source, which may have been cut off and back between two passes.
func (r *Recorder) SourceHealth(h source.Health) {
	if h.Reconnections != r.reconnections && r.links[""] == "" {
		r.Link(control.EventSource, "", "was cut off from the message bus for a moment")
	}
	r.reconnections = h.Reconnections
	r.Link(control.EventSource, "", h.Problem)
}

// EndPass gives the pass's events their flows, and keeps them.
func (r *Recorder) EndPass() {
	for _, e := range r.pending {
		written := r.tally.take(e)
		e.FlowsAdded, e.FlowsDeleted = written.added, written.deleted
		// A restart finds its ports wired.
		if e.Kind == control.EventPort && e.What == foundWired && written == (counts{}) {
			continue
		}
		r.journal.Add(e)
		r.logFilterChange(e)
	}
	r.pending = nil
	r.tally.endPass(func(portID string) bool {
		_, known := r.known.Ports[portID]
		return known
	})
}

func (r *Recorder) logFilterChange(e control.Event) {
	var changes []string
	for _, c := range e.Changes {
		if e.Kind == control.EventGroup || strings.HasPrefix(c.Item, source.GroupItem) {
			changes = append(changes, c.String())
		}
	}
	if len(changes) == 0 {
		return
	}
	if more := len(changes) - events.MaxChanges; more > 0 {
		changes = append(changes[:events.MaxChanges], fmt.Sprint(more, " more"))
	}
	log := r.log.WithField("changes", strings.Join(changes, "; "))
	if len(e.Requests) > 0 {
		log = log.WithField("request_id", strings.Join(e.Requests, ","))
	}
	if e.Kind == control.EventGroup {
		log.WithFields(logrus.Fields{"group": e.ID, "ports": r.users[groupKey(e.ID)]}).Info("a security group's rules changed")
	} else {
		log.WithField("port", e.ID).Info("a port's security groups changed")
	}
}

// requests takes the ids of those that have changed something since the last call.
func (r *Recorder) requests(kind, id string) []string {
	if server, ok := r.source.(source.Server); ok {
		return server.TakeRequests(kind, id)
	}
	return nil
}

func changesOf(found []source.Difference) (changes []control.Change) {
	for _, d := range found {
		changes = append(changes, control.Change{Item: d.Item, Was: d.Host, Now: d.Server})
	}
	return changes
}
