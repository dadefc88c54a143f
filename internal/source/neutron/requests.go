package neutron

import (
	"slices"

	"github.com/l2agent/l2agent/internal/base/set"
)

const (
	// maxRequests bounds the ids that are kept for one change.
	maxRequests = 4
	// maxUntaken bounds the changes whose requests the agent has not asked for.
	maxUntaken = 4 * maxLocalPorts
)

// requestIDs holds Neutron's ids of the API requests that led to something, oldest first.
type requestIDs []string

func (r requestIDs) with(more requestIDs) requestIDs {
	for _, id := range more {
		if id != "" && !slices.Contains(r, id) {
			r = append(slices.Clip(r[max(len(r)+1-maxRequests, 0):]), id)
		}
	}
	return r
}

type changedObject struct{ kind, id string }

// requests follows each request from its push, through any pulls that it takes, to the changes that the agent is told of.
type requests struct {
	// current is behind what is being put into the cache.
	current requestIDs
	untaken map[changedObject]requestIDs
}

func (r *requests) begin(current requestIDs) (end func()) {
	r.current = current
	return func() { r.current = nil }
}

// markChanged adds an id to one of the sets of changes.
func (c *cache) markChanged(marks set.Set[string], kind, id string) {
	marks.Add(id)
	r := &c.requests
	if len(r.current) == 0 {
		return
	}
	if r.untaken == nil || len(r.untaken) == maxUntaken {
		r.untaken = map[changedObject]requestIDs{}
	}
	key := changedObject{kind, id}
	r.untaken[key] = r.untaken[key].with(r.current)
}

// TakeRequests implements source.Server.
func (s *Source) TakeRequests(kind, id string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := changedObject{kind, id}
	taken := s.cache.requests.untaken[key]
	delete(s.cache.requests.untaken, key)
	return taken
}
