package neutron

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

var _ source.Verifier = (*Source)(nil)

var unchecked = []string{
	"l2population entries and tunnels, which the server tells only in answer to a write",
	"trunks, distributed routers, the status of ports, and ports that are not plugged in here",
}

// Verify implements source.Verifier. It fills a cache of its own, so the server's objects are read as always.
func (s *Source) Verify(ctx context.Context) ([]source.Difference, []string, error) {
	// A host without ports has nothing else to ask.
	var alive bool
	if err := s.read(ctx, oslo.Target{Topic: reportsTopic, Version: "1.2"}, aliveMethod, struct{}{}, &alive); err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	plugged := slices.DeleteFunc(slices.Sorted(maps.Keys(s.cache.followed)), func(id string) bool { return !s.cache.plugged(id) })
	s.mu.Unlock()
	found, err := source.Lasting(ctx, plugged, func(ids []string) ([]source.Difference, error) {
		fresh, err := s.pullAfresh(ctx, ids)
		if err != nil {
			return nil, err
		}
		s.mu.Lock()
		held := s.cache.view(ids)
		s.mu.Unlock()
		return source.Compare(held, fresh.view(ids)), nil
	})
	return found, unchecked, err
}

// read makes a call that leaves no trace in the Source's health or timeouts.
func (s *Source) read(ctx context.Context, to oslo.Target, method string, args, result any) error {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.RPC.ResponseTimeout)
	defer cancel()
	if err := s.bus.Call(ctx, to, method, args, result); err != nil {
		return fmt.Errorf("nothing was compared, as a call to neutron-server failed; check it and the broker: %w", err)
	}
	return nil
}

// pullAfresh returns a new cache that holds these ports and all that they need.
func (s *Source) pullAfresh(ctx context.Context, ids []string) (*cache, error) {
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	c := newCache(s.cfg.SecurityGroup.Enforced(), new(noChanges()), wake.NewBell(), logrus.NewEntry(quiet))
	s.mu.Lock()
	c.related = newRelatedCache(s.cache.related.kinds...)
	s.mu.Unlock()
	for _, id := range ids {
		c.follow(id)
	}
	for {
		c.settle()
		p := c.needs.next()
		if p == nil {
			return c, nil
		}
		if err := s.pullInto(ctx, c, p); err != nil {
			return nil, err
		}
	}
}

func (s *Source) pullInto(ctx context.Context, c *cache, p *pull) error {
	args := p.args()
	if p.kind >= needNetwork {
		args = p.relatedArgs()
	}
	var objects []json.RawMessage
	err := s.read(ctx, oslo.Target{Topic: pluginTopic, Version: "1.1"}, pullMethod, args, &objects)
	switch {
	case lacksPlugin(args, err):
		c.lackType(p, err)
	case err != nil:
		return err
	case objects == nil:
		return errNoResult
	case p.kind >= needNetwork:
		c.applyRelated(p, decodeEach(objects, itemDecoder(p.kind)))
	case p.kind == needGroup:
		c.applyPull(p, pulled{groups: decodeEach(objects, decodeGroup)})
	case p.kind == needAddressGroup:
		c.applyPull(p, pulled{addressGroups: decodeEach(objects, decodeAddressGroup)})
	default:
		c.applyPull(p, pulled{ports: decodeEach(objects, s.decodePort)})
	}
	return nil
}

// decodeEach is decodeAll without the count of what is malformed.
func decodeEach[T any](objects []json.RawMessage, decode func(json.RawMessage) decoded[T]) (all []decoded[T]) {
	for _, raw := range objects {
		all = append(all, decode(raw))
	}
	return all
}

// view reads those of the ports that are still followed.
func (c *cache) view(ids []string) source.View {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return c.followed[id] == nil })
	// The Source is there for its readers alone. It has a lock of its own, so the caller may hold the real one.
	return source.ViewOf(&Source{cache: c}, ids)
}
