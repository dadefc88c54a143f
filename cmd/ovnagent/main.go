// Command ovnagent is the OVN agent with the metadata extension.
package main

import (
	"github.com/l2agent/l2agent/agent/ovn"
	"github.com/l2agent/l2agent/extensions/ovn/metadata"
)

func main() { ovn.Main(metadata.New) }
