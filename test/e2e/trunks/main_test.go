// Package trunks_test runs the agent against an unmodified neutron-server with its trunk service, and judges by
// tagged frames. It needs root.
package trunks_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func TestMain(m *testing.M) { agentlab.Main(m) }
