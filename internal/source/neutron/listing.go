package neutron

import (
	"context"
	"time"
)

// listingTries bounds the attempts, since each costs the server as much as pulling all of the host's ports.
const listingTries = 8

// portListing is the one pull that asks the server which ports it has as ACTIVE on this host. Nothing on the switch
// tells of a port that was unplugged while no agent ran, or whose "down" died with the last one.
type portListing struct {
	done  bool
	retry retry
}

func (s *Source) listingArgs() pullArgs {
	return pullArgs{Type: portType.name, Filter: filter{
		Hosts: []string{s.cfg.Host}, Statuses: []string{statusActive}, Validate: new(false),
	}}
}

// nextListing waits for a lull after the first pass, so that it holds up no port.
func (s *Source) nextListing(a *alarm) job {
	if s.portListing.done || !s.reports.synced || s.reports.urgent > 0 || s.cache.needs.pulling() || !a.due(s.portListing.retry.at) {
		return nil
	}
	began := s.cache.tick()
	return func(ctx context.Context) {
		objects, err := s.bulkPull(ctx, s.listingArgs())
		ports := decodeAll(s, portType, objects, s.decodePort)
		s.update(func() {
			s.portListing.done = err == nil && !s.cache.overtaken(began)
			if s.portListing.done {
				for _, p := range ports {
					// Those that we have are kept up to date already.
					if s.cache.local[p.ID] == nil && s.cache.followed[p.ID] == nil {
						s.cache.putPort(p, began)
					}
				}
				return
			}
			s.portListing.retry.fail(time.Now())
			s.portListing.done = s.portListing.retry.failures >= listingTries
			if s.portListing.done {
				s.log.WithError(err).Warn("the server does not list this host's ports; any that were unplugged " +
					"while the agent was down stay ACTIVE until the next resync")
			}
		})
	}
}

// resync takes up a listing that was given up.
func (c *portListing) resync() {
	if c.retry.failures >= listingTries {
		*c = portListing{}
	}
}
