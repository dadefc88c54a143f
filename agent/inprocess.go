package agent

import (
	"context"

	"github.com/l2agent/l2agent/agent/internal/inprocess"
)

func init() { inprocess.Program = program }

var _ inprocess.Service = (*service)(nil)

func (s *service) ResyncExtensions() { s.loop.Load().Manager().Resync() }

func (s *service) AwaitExtensions(ctx context.Context) error {
	return s.loop.Load().Manager().AwaitIdle(ctx)
}
