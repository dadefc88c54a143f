package neutron

import (
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Subscribe implements rpc.Source.
func (s *Source) Subscribe(...resource.Kind) {}

// Bus implements rpc.Source.
func (s *Source) Bus() rpc.Bus { return nil }
