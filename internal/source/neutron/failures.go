package neutron

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// maxOwnFailures is how often in a row the server must fail on one object before ports stop waiting for it.
const maxOwnFailures = 5

// dataErrors are the exceptions that a stored value causes when the server cannot make an object of it.
var dataErrors = []string{"ValueError", "TypeError", "KeyError", "AttributeError", "AddrFormatError"}

// outage reports whether a call failed for a reason that has nothing to do with what it asked for.
func outage(err error) bool {
	if remote, ok := errors.AsType[*oslo.RemoteError](err); ok {
		// The database's errors, and the wait for a connection to it.
		return strings.HasPrefix(remote.Class, "DB") || remote.Class == "OperationalError" || remote.Class == "TimeoutError"
	}
	return errors.Is(err, oslo.ErrDown) || errors.Is(err, oslo.ErrNoListener)
}

// pullFailed ends a pull of the named type that brought nothing.
//
// The agent's first pass waits for every port that was wired, so one object that the server cannot make
// would hold up the whole host. It counts as unreadable once the fault is clearly its own: it fails alone,
// again and again, on a server that has made others of its type. It is still asked for.
func (s *Source) pullFailed(p *pull, typeName string, err error) {
	s.update(func() {
		s.cache.needs.fail(p, s.answers, outage(err))
		first := p.needs[0]
		remote, ok := errors.AsType[*oslo.RemoteError](err)
		if ok {
			first.serverError = err.Error()
		}
		if !ok || !slices.Contains(dataErrors, remote.Class) || len(p.needs) > 1 || !s.returnedTypes.Has(typeName) {
			first.ownFailures = 0
			return
		}
		first.ownFailures++
		if first.ownFailures == maxOwnFailures && s.cache.needs.open[first.needKey] == first {
			s.log.WithError(remote).WithFields(logrus.Fields{"resource": typeName, "id": first.id}).
				Error("the server keeps failing on one object, so ports no longer wait for it; see the server's log")
			s.cache.stopWaiting(first.needKey, remote)
		}
	})
}

// stopWaiting lets ports go on with what is known of an object, which may be nothing.
func (c *cache) stopWaiting(key needKey, reason error) {
	switch key.kind {
	case needPort:
		c.setAbsent(key.id, fmt.Sprintf("the server fails to describe the port (%.200s); see its log, and correct the port", reason))
	case needGroup:
		c.markLoaded(&c.groups[key.id].loaded)
		c.dirtyGroups.Add(key.id)
	case needMembers:
		c.markLoaded(&c.members[key.id].loaded)
		c.markChanged(c.changes.members, source.KindMembers, key.id)
	case needAddressGroup:
		c.markLoaded(&c.addressGroups[key.id].loaded)
	case needMACOwner:
		c.setMACOwner(key.id, "a port that the server cannot describe")
	default:
		s := c.related.queries[key]
		c.fill(s, s.items, s.asOf)
	}
}
