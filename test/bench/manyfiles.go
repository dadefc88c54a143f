package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	portsPerFile = 100
	// serverPorts is the number of local ports, whose group names that of all the others.
	serverPorts = 10
)

// folderHost is a host whose description is a folder, and whose remote group is given one more member, again and again.
type folderHost struct {
	*host
	folder string
	// files holds the text of each file of remote ports.
	files []string
	// first is the first member to be added.
	first port
	// agent holds the agent's CPU time for each member.
	agent []time.Duration
}

func manyFiles(b *bench) {
	const target = 2
	small, large := b.newFolderHost(2000), b.newFolderHost(20_000)
	// There are enough edits for the garbage collector to run several times on the larger heap too.
	edits := 30 * b.rounds
	for n := range edits {
		inTurn(n, func() { small.addMember(n) }, func() { large.addMember(n) })
	}
	small.checkMembers(edits)
	large.checkMembers(edits)
	progress("the agent's CPU time: median %s against %s", short(median(large.agent)), short(median(small.agent)))
	times := ratio(mean(large.agent), mean(small.agent))
	b.report(row{
		what: "one more member, with 20,000 remote ports in 200 files: agent's CPU",
		ours: fmt.Sprintf("%s, %.2f× as long", short(mean(large.agent)), times), peer: "2,000 in 20 files: " + short(mean(small.agent)),
		target: fmt.Sprintf("at most %d× as long", target), met: times <= target,
	})
	b.report(row{
		what: "20,000 remote ports in 200 files: peak memory",
		ours: fmt.Sprint(large.peakMB(), " MB"), peer: fmt.Sprint("2,000 in 20 files: ", small.peakMB(), " MB"),
	})
}

func (b *bench) newFolderHost(remotePorts int) *folderHost {
	h := &folderHost{host: b.newHost(b.agent, firewall), first: port(serverPorts + remotePorts)}
	h.folder = h.Path("network.d")
	h.Configure(firewall + "[standalone]\npath = " + h.folder + "\n")
	b.Check(os.Mkdir(h.folder, 0o700))

	groups := servers + rule("direction: ingress, protocol: tcp, port_range_min: 443, port_range_max: 443, remote_group_id: clients")
	testlab.WriteFile(b, filepath.Join(h.folder, "local.yaml"), twoHosts+groups+oneNetwork+localPorts(serverPorts, "servers"))
	for i := range remotePorts / portsPerFile {
		h.files = append(h.files, "ports:\n"+members(serverPorts+i*portsPerFile, portsPerFile, "clients"))
		testlab.WriteFile(b, h.file(i), h.files[i])
	}
	h.plug(serverPorts)
	took := h.start()
	h.awaitActive(serverPorts)
	progress("%d remote ports: %d flows on br-int, in sync after %s", remotePorts, h.count(), short(took))
	return h
}

func (h *folderHost) file(i int) string {
	return filepath.Join(h.folder, fmt.Sprintf("remote%03d.yaml", i))
}

// addMember measures from the rename of a file until the member has its flows, and the agent is quiet again.
func (h *folderHost) addMember(n int) {
	b := h.b
	member := h.first + port(n)
	// Both hosts edit as many files, so that those grow alike.
	const edited = 20
	i := n % edited * len(h.files) / edited
	h.files[i] += member.line(otherHost, "clients")
	draft := h.Path("draft")
	b.Check(os.WriteFile(draft, []byte(h.files[i]), 0o600))

	b.awaitQuiet(h.Agent)
	before := b.cpu(h.Agent)
	b.Check(os.Rename(draft, h.file(i)))
	b.awaitQuiet(h.Agent)
	testlab.Eventually(b, "a flow for "+member.ip(), func() bool { return h.count("ip,nw_src="+member.ip()) > 0 })
	b.awaitQuiet(h.Agent)
	h.agent = append(h.agent, b.cpu(h.Agent)-before)
}

// checkMembers makes sure that no edit has taken away the flows of another member.
func (h *folderHost) checkMembers(added int) {
	sources := set.Of[string]()
	for _, field := range strings.FieldsFunc(h.Flows("br-int"), func(c rune) bool { return c == ',' || c == ' ' }) {
		if address, ok := strings.CutPrefix(field, "nw_src="); ok {
			sources.Add(address)
		}
	}
	for p := port(serverPorts); p < h.first+port(added); p++ {
		if !sources.Has(p.ip()) {
			h.b.Fatalf("br-int has no flow for the member %s", p.ip())
		}
	}
}
