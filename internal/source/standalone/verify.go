package standalone

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/l2agent/l2agent/extensions/watchfile"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
)

var _ source.Verifier = (*Source)(nil)

// Verify implements source.Verifier, with the files as the server.
func (s *Source) Verify(ctx context.Context) ([]source.Difference, []string, error) {
	found, err := source.Lasting(ctx, s.followedPorts(), s.compareWithFiles)
	return found, []string{"ports that are not plugged in here"}, err
}

// Resync implements source.Verifier. It has Run read the files, and waits until they are in force.
func (s *Source) Resync(ctx context.Context) ([]source.Difference, error) {
	ids := s.followedPorts()
	before := s.viewOf(ids)
	s.afresh.Store(true)
	s.changed.Ring()
	for {
		left, err := s.compareWithFiles(ids)
		if err != nil && !errors.Is(err, watchfile.ErrBusy) {
			return nil, err
		}
		if err == nil && len(left) == 0 {
			return source.Compare(before, s.viewOf(ids)), nil
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(confirmPause):
		}
	}
}

func (s *Source) followedPorts() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return set.Sorted(s.followed)
}

// readModel reads the files as they are now.
func (s *Source) readModel() (*model, error) {
	files, err := readFiles(s.opts.Path)
	if err != nil {
		return nil, fmt.Errorf("the network description cannot be read: %w", err)
	}
	m, err := parse(files)
	if err != nil {
		return nil, fmt.Errorf("the network description is wrong: %w", err)
	}
	return m, nil
}

func (s *Source) compareWithFiles(ids []string) ([]source.Difference, error) {
	m, err := s.readModel()
	if err != nil {
		return nil, err
	}
	fresh := &Source{opts: s.opts, view: newView(m, s.opts, s.kinds...), health: source.Health{Ready: true}}
	return source.Compare(s.viewOf(ids), fresh.viewOf(ids)), nil
}

func (s *Source) viewOf(ids []string) source.View {
	v, ready := s.current()
	// A reload must not fall between two reads.
	frozen := &Source{opts: s.opts, view: v, health: source.Health{Ready: ready}}
	result := source.ViewOf(frozen, ids)
	result.Peers = v.peers
	for _, b := range result.Ports {
		if b.State == source.Bound {
			result.Remotes[b.Port.NetworkID] = v.remotes[b.Port.NetworkID]
		}
	}
	return result
}
