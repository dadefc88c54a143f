package log

import (
	"context"
	"sync"
)

// maxWaiting is the room that the ports' waiting events share.
const maxWaiting = 4096

// backlog holds the events that wait to be written, in a queue for each port. The ports take turns, so a flood
// delays another port's event by one line. It is safe for concurrent use.
type backlog struct {
	// depth bounds each queue.
	depth int
	added chan struct{}

	mu     sync.Mutex
	queues map[string][]event
	// turns lists the ports that have a queue.
	turns []string
}

func newBacklog(depth int) *backlog {
	return &backlog{depth: depth, added: make(chan struct{}, 1), queues: map[string][]event{}}
}

// add reports whether the port had room for the event. A port with an empty queue always has.
func (b *backlog) add(ev event) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	queue := b.queues[ev.port]
	if len(queue) == 0 {
		b.turns = append(b.turns, ev.port)
	} else if len(queue) >= min(b.depth, maxWaiting/len(b.turns)) {
		return false
	}
	b.queues[ev.port] = append(queue, ev)
	select {
	case b.added <- struct{}{}:
	default:
	}
	return true
}

// take returns the oldest event of the port whose turn it is. It is for one reader, who knows that one waits.
func (b *backlog) take() event {
	b.mu.Lock()
	defer b.mu.Unlock()
	port := b.turns[0]
	b.turns = b.turns[1:]
	queue := b.queues[port]
	if len(queue) == 1 {
		delete(b.queues, port)
	} else {
		b.queues[port] = queue[1:]
		b.turns = append(b.turns, port)
	}
	return queue[0]
}

// await returns once an event waits, or else the error of ctx.
func (b *backlog) await(ctx context.Context) error {
	for b.isEmpty() {
		select {
		case <-b.added:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (b *backlog) isEmpty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.turns) == 0
}
