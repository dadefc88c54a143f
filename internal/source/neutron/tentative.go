package neutron

import (
	"maps"
	"time"
)

// tentativeInterval is how often a port is pulled that may be wired here only because it has an inactive binding.
// When a migration is rolled back, the server deletes that binding and tells no one.
const tentativeInterval = 10 * time.Second

// needTentative has such ports pulled again when that is due.
func (c *cache) needTentative(a *alarm) {
	maps.DeleteFunc(c.tentative, func(id string, _ struct{}) bool {
		return !c.plugged(id) || c.local[id] == nil || !c.local[id].tentative
	})
	if len(c.tentative) == 0 {
		c.tentativeSince = time.Time{}
		return
	}
	if c.tentativeSince.IsZero() {
		c.tentativeSince = a.now
	}
	if a.due(c.tentativeSince.Add(tentativeInterval)) {
		c.tentativeSince = a.now
		a.due(a.now.Add(tentativeInterval))
		for id := range c.tentative {
			c.needs.add(needPort, id, false)
		}
	}
}
