package neutron

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
)

// A server always pushes a change in its own version of the object. It converts to another only for an agent that
// is enabled and alive, and learns of such agents up to a minute late. So the Source asks for no conversion: it
// pulls in the server's own versions, and listens to every version that a server may have.

const (
	// headroom is how many versions are listened to beyond the newest that is known, so that an upgraded server is
	// heard from its first push.
	headroom = 2
	// maxMinor bounds the topics that a server can make us listen to.
	maxMinor = 99
	// probeInterval is the mean time between looks at the server's version, for an upgrade beyond the headroom.
	probeInterval = 5 * time.Minute
)

// objectType is a kind of versioned object. Its versions are 1.oldest in Zed and 1.newest on Neutron's master
// branch. A later version only adds fields.
type objectType struct {
	name           string
	oldest, newest int
}

func (t objectType) topic(minor int) string { return fmt.Sprintf("neutron-vo-%s-1.%d", t.name, minor) }

// noConversions is the resource_versions of a state report. A report without any would leave in force what an earlier
// agent of this host asked for, so it names a type that is never pushed.
var noConversions = map[string]string{"Agent": "1.1"}

// minorOf reads a version of the form 1.MINOR.
func minorOf(version string) (minor int, ok bool) {
	text, ok := strings.CutPrefix(version, "1.")
	minor, err := strconv.Atoi(text)
	return minor, ok && err == nil && minor >= 0 && minor <= maxMinor
}

// subscription is the pushes of one type.
type subscription struct {
	objectType
	push oslo.Handler
	// topics holds the minor versions that are wanted, and whether each is listened to yet.
	topics map[int]bool
	// pulled is the newest version in which a server has answered a pull, or -1.
	pulled int
	// unheard is a version of the server's that is not listened to, if there is one.
	unheard string
}

// want asks for the topics from a version to its headroom, and reports whether any is new.
func (f *subscription) want(minor int) (added bool) {
	for m := minor; m <= min(minor+headroom, maxMinor); m++ {
		if _, wanted := f.topics[m]; !wanted {
			f.topics[m], added = false, true
		}
	}
	return added
}

// servePushes listens to the pushes of a type. It is called before Run.
func (s *Source) servePushes(t objectType, push oslo.Handler) {
	f := &subscription{objectType: t, push: push, topics: map[int]bool{}, pulled: -1}
	s.subscriptions[t.name] = f
	for minor := t.oldest; minor <= t.newest+headroom; minor++ {
		f.topics[minor] = true
		s.bus.Serve(s.pushEndpoint(f, minor))
	}
}

func (s *Source) pushEndpoint(f *subscription, minor int) oslo.Endpoint {
	push := func(ctx context.Context, r oslo.Request) (any, error) {
		s.mu.Lock()
		if f.want(minor) {
			s.wakeWorkers()
		}
		s.mu.Unlock()
		return f.push(ctx, r)
	}
	return oslo.Endpoint{Topic: f.topic(minor), Queues: oslo.Fanout, Version: pushVersion, Methods: methods{"push": push}}
}

// nested is the part of an object that holds others which are also pushed on their own.
type nested struct {
	Rules    []object[struct{}] `json:"rules"`
	Subports []object[struct{}] `json:"sub_ports"`
}

// noteVersions learns the server's versions from an object that it has returned.
func (s *Source) noteVersions(raw json.RawMessage) {
	var o object[nested]
	_ = json.Unmarshal(raw, &o) // whoever decodes the object reports its faults
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteVersion(o.Name, o.Version)
	for _, inner := range slices.Concat(o.Data.Rules, o.Data.Subports) {
		s.noteVersion(inner.Name, inner.Version)
	}
}

func (s *Source) noteVersion(name, version string) {
	f := s.subscriptions[name]
	if f == nil || version == "" {
		return
	}
	minor, ok := minorOf(version)
	if !ok {
		f.unheard = version
		return
	}
	if f.want(minor) {
		s.wakeWorkers()
	}
	if !f.topics[minor] {
		f.unheard = version
		return
	}
	if _, joining := minorOf(f.unheard); !joining {
		f.unheard = ""
	}
	upgraded := f.pulled >= 0 && minor > f.pulled
	f.pulled = max(f.pulled, minor)
	if upgraded {
		// Other types may have moved further, and only their pulls can tell.
		s.resync("the server has been upgraded")
		s.wakeWorkers()
	}
}

// nextJoin starts to listen to a topic that is wanted.
func (s *Source) nextJoin(*alarm) job {
	for _, f := range s.subscriptions {
		for minor, listening := range f.topics {
			if !listening {
				return func(ctx context.Context) { s.join(ctx, f, minor) }
			}
		}
	}
	return nil
}

func (s *Source) join(ctx context.Context, f *subscription, minor int) {
	if s.bus.Join(ctx, s.pushEndpoint(f, minor)) != nil {
		return // ctx has ended
	}
	s.log.WithField("topic", f.topic(minor)).Info("listening to another object version")
	s.update(func() {
		f.topics[minor] = true
		unheard, ok := minorOf(f.unheard)
		if ok && unheard == minor {
			f.unheard = ""
			f.pulled = max(f.pulled, minor)
			s.resync("the server pushes a version that was not listened to")
		}
	})
}

// versionProblem says which of the server's pushes are not heard, if any.
func (s *Source) versionProblem() string {
	for _, name := range slices.Sorted(maps.Keys(s.subscriptions)) {
		unheard := s.subscriptions[name].unheard
		_, joining := minorOf(unheard)
		switch {
		case joining:
			return fmt.Sprintf("not yet listening to version %s of %s, which the server pushes", unheard, name)
		case unheard != "":
			return fmt.Sprintf("the server pushes version %.20q of %s, which this agent cannot read; upgrade the agent", unheard, name)
		}
	}
	return ""
}

// versionProbe returns the worker that pulls a port, a group and an address group now and then.
// The answers show the server's versions.
func (s *Source) versionProbe() func(*alarm) job {
	return every(probeInterval, func() { s.update(s.cache.pullSamples) })
}

func (c *cache) pullSamples() {
	samples := map[needKind]string{}
	offer := func(kind needKind, id string) {
		if samples[kind] == "" || id < samples[kind] {
			samples[kind] = id
		}
	}
	for id := range c.local {
		offer(needPort, id)
	}
	for id := range c.addressGroups {
		offer(needAddressGroup, id)
	}
	// Only a group that has rules shows their version.
	for id, g := range c.groups {
		if len(g.rules) > 0 {
			offer(needGroup, id)
		}
	}
	if samples[needGroup] == "" {
		// Any of them may have gained the first rule unheard.
		for id := range c.groups {
			c.needs.add(needGroup, id, false)
		}
	}
	for kind, id := range samples {
		c.needs.add(kind, id, false)
	}
}
