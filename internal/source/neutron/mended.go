package neutron

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/source"
)

// maxMendedLines bounds what one resync logs.
const maxMendedLines = 100

// mending finds what timed resyncs change. It only reads the cache.
type mending struct {
	// before is the view at the start of a timed resync, until the server has answered.
	before *source.View
	count  uint64
}

// answeredView leaves out the ports that still wait for their first answer, which no resync mends.
func (c *cache) answeredView() source.View {
	var ids []string
	for id, fp := range c.followed {
		if fp.binding.State != source.Pending {
			ids = append(ids, id)
		}
	}
	return c.view(ids)
}

func (c *cache) changedSince(before source.View) []source.Difference {
	return source.Compare(before, c.view(slices.Collect(maps.Keys(before.Ports))))
}

// answered reports whether nothing is left to pull but objects that the server always fails on.
func (n *needs) answered() bool {
	for _, open := range n.open {
		if open.ownFailures < maxOwnFailures {
			return false
		}
	}
	return true
}

// nextMended logs and counts what a timed resync has changed, once it has its answers.
func (s *Source) nextMended(*alarm) job {
	if s.mending.before == nil || !s.cache.needs.answered() {
		return nil
	}
	changed := s.cache.changedSince(*s.mending.before)
	s.mending.before = nil
	s.mending.count += uint64(len(changed))
	return func(context.Context) { s.logMended(changed) }
}

func (s *Source) logMended(changed []source.Difference) {
	for _, d := range changed[:min(len(changed), maxMendedLines)] {
		s.log.WithFields(logrus.Fields{
			"kind": d.Kind, "id": d.ID, "item": d.Item, "was": d.Host, "now": d.Server,
			"ports": strings.Join(d.Ports[:min(len(d.Ports), 10)], ","), "differences": len(changed),
		}).Warn("a resync mended a difference from the server")
	}
}
