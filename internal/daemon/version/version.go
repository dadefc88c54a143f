// Package version says which build this is.
package version

import "runtime/debug"

const module = "github.com/l2agent/l2agent"

// Version may be set by the linker.
var Version string

// String returns Version or, failing that, Module.
func String() string {
	if Version != "" {
		return Version
	}
	return Module()
}

// Module returns the version of this module that the program was built with, as Go knows it.
func Module() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
