package flowmgr

import (
	"slices"

	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

// submission holds the changes of one call of Submit, which share a bundle.
type submission []*Change

// queue holds the submissions that wait for Run, oldest first.
type queue []submission

// size counts the flows and edits.
func (s submission) size() (n int) {
	for _, c := range s {
		n += len(c.edits) + c.flows
	}
	return n
}

func (s submission) owners() (owners []cookie.Owner) {
	for _, c := range s {
		owners = append(owners, c.owners...)
	}
	return owners
}

// handleOwner returns the owner through whose Handle the submission was made, if it was.
func (s submission) handleOwner() (cookie.Owner, bool) {
	if len(s) != 1 || !s[0].byHandle || len(s[0].owners) != 1 {
		return 0, false
	}
	return s[0].owners[0], true
}

// A split divides a queue into the submissions to take, and those that stay.
type split func(queue) (taken, left queue)

func everything(q queue) (taken, left queue) { return q, nil }

// beforeLarge takes what is ahead of the first large write.
func beforeLarge(q queue) (taken, left queue) {
	for i := 0; i < len(q); {
		length, flows := q[i:].leadingWrite()
		if flows >= largeWrite {
			return q[:i], q[i:]
		}
		i += max(length, 1)
	}
	return q, nil
}

// leadingLarge takes the large write at the head of the queue, if there is one.
func leadingLarge(q queue) (taken, left queue) {
	length, flows := q.leadingWrite()
	if flows < largeWrite {
		return nil, q
	}
	return q[:length], q[length:]
}

// leadingWrite measures the run of submissions at the head of the queue that came through one owner's Handle.
func (q queue) leadingWrite() (length, flows int) {
	var first cookie.Owner
	for i, s := range q {
		owner, ok := s.handleOwner()
		if !ok || i > 0 && owner != first {
			break
		}
		first = owner
		length++
		flows += s[0].flows
	}
	return length, flows
}

// overtaking takes what may go ahead of an owner's large write, and keeps each owner's changes in order.
//
// Only changes that came through a Handle are overtaken. Whoever depends on one of those waits for it, so it
// might as well have been made later. The agent's own rely on the queue's order: the flows of a departed port
// must be gone before another gets its ofport, and an empty change asks whether all before it are in.
func overtaking(writer cookie.Owner) split {
	return func(q queue) (taken, left queue) {
		for i, s := range q {
			owners := s.owners()
			waits := len(owners) == 0 || slices.Contains(owners, writer)
			_, byHandle := s.handleOwner()
			switch {
			case !waits:
				taken = append(taken, s)
			case byHandle:
				left = append(left, s)
			default:
				return taken, append(left, q[i:]...)
			}
		}
		return taken, left
	}
}

// takeChanges removes changes from the inbox.
func (b *Bridge) takeChanges(choose split) []*Change {
	b.inbox.Lock()
	wasFull := b.inbox.backlog > maxBacklog
	taken, left := choose(b.inbox.changes)
	b.inbox.changes = append(queue(nil), left...) // The old array would keep the taken ones alive.
	changes := slices.Concat(taken...)
	b.inbox.backlog -= changes.size()
	relieved := wasFull && b.inbox.backlog <= maxBacklog
	b.inbox.Unlock()
	if relieved && b.opts.OnState != nil {
		b.opts.OnState()
	}
	return changes
}

// putBack returns changes to the head of the inbox.
func (b *Bridge) putBack(changes submission) {
	b.inbox.Lock()
	defer b.inbox.Unlock()
	b.inbox.changes = slices.Insert(b.inbox.changes, 0, changes)
	b.inbox.backlog += changes.size()
}
