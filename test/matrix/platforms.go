package main

import "slices"

// platform is a way to run a test program; see internal/platform.
type platform struct {
	name string
	// exec is for "go test -exec".
	exec string
	env  []string
}

// suite is a package, and any flags for "go test" that choose among its tests.
type suite struct {
	path  string
	flags []string
}

func suites(paths ...string) (list []suite) {
	for _, path := range paths {
		list = append(list, suite{path: path})
	}
	return list
}

const (
	trixie = "scripts/on-release trixie"
	forky  = "scripts/on-release forky"
	kernel = "scripts/on-kernel"
)

// allJobs has the longest first. The names of the platforms are those in docs/support.md.
func allJobs() (jobs []*job) {
	add := func(p platform, list ...suite) {
		for _, s := range list {
			jobs = append(jobs, &job{platform: p, suite: s})
		}
	}
	packets := suites("test/hosts", "agent/internal/firewall")
	// These are the suites in which the kind of queue can matter.
	queues := suites("test/neutron", "test/trunks", "test/extensions", "internal/intent/neutron")
	neutron := append(suites("test/dvr", "test/nova"), queues...)
	bus := suites("internal/oslo")
	ovn := suites("test/ovncloud", "test/ovnmonitor", "test/metadata")
	const quorum = "LAB_QUEUES=quorum"

	add(platform{"13-kernel", trixie + " " + kernel + " --neutron", nil}, suites("test/dvr", "test/nova", "test/trunks")...)
	add(platform{"13-kernel", trixie + " " + kernel, nil}, packets...)
	add(platform{"12-kernel", kernel, nil}, packets...)
	add(platform{"12-systemd", "scripts/on-systemd", nil}, suites("test/systemd")...)
	// The rest of Debian 12 is "make test".
	add(platform{"12", "", nil}, suites("test/neutron", "test/dvr", "test/nova", "test/operating", "test/ovncloud", "test/ovnmonitor")...)
	add(platform{"13", trixie, nil}, slices.Concat(neutron, bus, ovn, packets)...)
	add(platform{"13-quorum", trixie, []string{quorum}}, queues...)
	add(platform{"13-cluster", trixie, []string{quorum, "LAB_BROKERS=3"}}, suite{"test/neutron", []string{"-run=TestAClusterLosesANode"}})
	add(platform{"testing", forky, nil}, slices.Concat(neutron, bus, ovn, packets)...)
	add(platform{"testing-quorum", forky, []string{quorum}}, queues...)
	return jobs
}
