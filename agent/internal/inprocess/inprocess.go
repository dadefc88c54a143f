// Package inprocess lets agenttest run the agent inside a test, without package agent exporting a way to.
package inprocess

import (
	"context"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon"
)

// Program is what agent.Main runs. Package agent sets it.
var Program func([]extensions.Definition) daemon.Program

// Service is what that program's service does besides, once its control socket answers.
type Service interface {
	// ResyncExtensions has every extension handle every port again.
	ResyncExtensions()
	// AwaitExtensions waits until the switch has all that the extensions make of what they have been told.
	AwaitExtensions(context.Context) error
}
