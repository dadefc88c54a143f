package main

import "slices"

// platform is a way to run a test program; see testlab.Feature.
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
	packets := suites("test/e2e/hosts", "agent/internal/flows/firewall")
	// These are the suites in which the kind of queue can matter.
	queues := suites("test/e2e/neutron", "test/e2e/trunks", "test/e2e/extensions", "internal/source/neutron")
	neutron := append(suites("test/e2e/dvr", "test/e2e/nova"), queues...)
	bus := suites("internal/source/oslo")
	ovn := suites("test/e2e/ovncloud", "test/e2e/ovnmonitor", "test/e2e/metadata")
	contrib := suites("contrib/taas", "contrib/sfc")
	const quorum = "LAB_QUEUES=quorum"

	add(platform{"13-kernel", trixie + " " + kernel + " --neutron", nil}, suites("test/e2e/dvr", "test/e2e/nova", "test/e2e/trunks")...)
	onServer := []string{"-run=TestServer|TestMetadataPath"}
	add(platform{"13-kernel", trixie + " " + kernel + " --neutron", nil}, suite{"contrib/taas", onServer}, suite{"contrib/sfc", onServer}, suite{"test/e2e/extensions", onServer})
	add(platform{"13-kernel", trixie + " " + kernel + " --neutron", nil}, suite{"test/e2e/neutron", []string{"-run=TestDoctor"}})
	add(platform{"13-kernel", trixie + " " + kernel, nil}, packets...)
	add(platform{"12-kernel", kernel, nil}, packets...)
	// This suite starts the emulator itself, once for each boot.
	add(platform{"12-kernel", "", nil}, suites("test/e2e/powercut")...)
	add(platform{"12-systemd", "scripts/on-systemd", nil}, suites("test/e2e/systemd")...)
	// The rest of Debian 12 is "make test".
	add(platform{"12", "", nil}, suites("test/e2e/neutron", "test/e2e/dvr", "test/e2e/nova", "test/e2e/operating", "test/e2e/ovncloud", "test/e2e/ovnmonitor")...)
	add(platform{"13", trixie, nil}, slices.Concat(neutron, bus, ovn, packets, contrib)...)
	add(platform{"13-quorum", trixie, []string{quorum}}, queues...)
	add(platform{"13-cluster", trixie, []string{quorum, "LAB_BROKERS=3"}}, suite{"test/e2e/neutron", []string{"-run=TestAClusterLosesANode"}})
	add(platform{"testing", forky, nil}, slices.Concat(neutron, bus, ovn, packets)...)
	add(platform{"testing-quorum", forky, []string{quorum}}, queues...)
	return jobs
}
