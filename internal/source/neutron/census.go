package neutron

import (
	"context"
	"time"
)

// censusTries bounds the attempts, since each costs the server as much as pulling all of the host's ports.
const censusTries = 8

// census is the one pull that asks the server which ports it has as ACTIVE on this host. Nothing on the switch
// tells of a port that was unplugged while no agent ran, or whose "down" died with the last one.
type census struct {
	done  bool
	retry retry
}

func (s *Source) censusArgs() pullArgs {
	return pullArgs{Type: portType.name, Filter: filter{
		Hosts: []string{s.cfg.Host}, Statuses: []string{statusActive}, Validate: new(false),
	}}
}

// nextCensus waits for a lull after the first pass, so that it holds up no port.
func (s *Source) nextCensus(a *alarm) job {
	if s.census.done || !s.reports.synced || s.reports.urgent > 0 || s.cache.needs.pulling() || !a.due(s.census.retry.at) {
		return nil
	}
	began := s.cache.tick()
	return func(ctx context.Context) {
		objects, err := s.bulkPull(ctx, s.censusArgs())
		ports := decodeAll(s, portType, objects, s.decodePort)
		s.update(func() {
			s.census.done = err == nil && !s.cache.overtaken(began)
			if s.census.done {
				for _, p := range ports {
					// Those that we have are kept up to date already.
					if s.cache.local[p.ID] == nil && s.cache.plugs[p.ID] == nil {
						s.cache.putPort(p, began)
					}
				}
				return
			}
			s.census.retry.fail(time.Now())
			s.census.done = s.census.retry.failures >= censusTries
			if s.census.done {
				s.log.WithError(err).Warn("the server does not list this host's ports; any that were unplugged " +
					"while the agent was down stay ACTIVE until the next resync")
			}
		})
	}
}

// resync takes up a census that was given up.
func (c *census) resync() {
	if c.retry.failures >= censusTries {
		*c = census{}
	}
}
