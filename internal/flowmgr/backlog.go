package flowmgr

// maxBacklog is how many flows and other edits may wait for a switch that does not answer.
const maxBacklog = 10_000

// Backlogged reports whether so many changes wait for a switch that does not answer that no more should be
// submitted. A change holds all the flows that it sets, even those that an earlier one sets too.
func (b *Bridge) Backlogged() bool {
	b.inbox.Lock()
	full := b.inbox.backlog > maxBacklog
	b.inbox.Unlock()
	return full && !b.Connected()
}
