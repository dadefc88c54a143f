package neutron

// stamp orders events, so that what the server pushed can be placed before or after the start of a call.
type stamp uint64

// clock hands out stamps, starting at 1.
type clock struct{ last stamp }

func (c *clock) tick() stamp {
	c.last++
	return c.last
}

// recentSize is the least that a recent remembers; it holds at most twice as much.
const recentSize = 4096

// recent remembers something about the ids that were heard of last, in bounded memory.
type recent[T any] struct {
	young, old map[string]T
	// oldEnd is when the last entry went into old.
	oldEnd stamp
	// forgotten is the latest time of which something may have been forgotten.
	forgotten stamp
}

func (r *recent[T]) put(id string, value T, now stamp) {
	if r.young == nil {
		r.young = map[string]T{}
	}
	r.young[id] = value
	if len(r.young) >= recentSize {
		r.old = r.young
		r.young = nil
		r.forgotten = r.oldEnd
		r.oldEnd = now
	}
}

func (r *recent[T]) get(id string) (T, bool) {
	value, ok := r.young[id]
	if !ok {
		value, ok = r.old[id]
	}
	return value, ok
}
