package agentctl_test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// Each script has a host of its own, whose folder is $HOST. Besides testscript's commands there are:
//
//	agent start|launch|stop|kill|freeze|thaw   start waits until the guests are wired, and launch for nothing
//	switch stop|restart                        stops both daemons, or restarts ovs-vswitchd
//	edit FILE OLD NEW                          replaces a text in one of the host's files
//	configure FILE                             adds a file's text to the agent's configuration
//	exits CODE PROGRAM...                      is exec, for one exit code
//	await REGEXP PROGRAM...                    is exec, again and again until the output matches
//	terminal COLUMNS PROGRAM...                is exec on a pseudo-terminal
//	[!] reaches FROM TO PORT                   sends a TCP segment between two guests
//	forges FROM TO ip|mac                      sends one under the stray guest's address, which must not arrive
//	awaitflows BRIDGE FILE                     waits until flows would print what a file has
//	packets FILE                               prints the layers and the comments of a capture's packets
//	flows BRIDGE                               prints a bridge's flows as ovs-ofctl has them, sorted
//	wellformed json|xml                        checks the last output
//	unpack ARCHIVE                             writes out its files, and all of them joined as "all"
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			h := newHost(env.T().(testlab.T))
			env.Values[hostKey{}] = h
			env.Vars = append(append(env.Vars, h.Env()...), "HOST="+h.Dir, "OS_DEFAULT__STATE_PATH="+h.Dir, "TERM=xterm", "GORACE="+os.Getenv("GORACE"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"agent": agent, "exits": exits, "await": await, "terminal": terminal, "reaches": reaches, "wellformed": wellformed, "unpack": unpack,
			"edit": edit, "forges": forges, "packets": packets,
			"awaitflows": func(ts *testscript.TestScript, _ bool, args []string) {
				want := ts.ReadFile(args[1])
				testlab.Await(scriptT{ts: ts}, testlab.Patience, "the flows of "+args[1], func() string { return hostOf(ts).Flows(args[0]) + "\n" },
					func(got string) bool { return got == want })
			},
			"switch": func(ts *testscript.TestScript, _ bool, args []string) {
				if args[0] == "restart" {
					hostOf(ts).Vswitchd.Restart()
					return
				}
				hostOf(ts).Vswitchd.Stop()
				hostOf(ts).OVSDB.Stop()
			},
			"configure": func(ts *testscript.TestScript, _ bool, args []string) {
				hostOf(ts).Configure(settings + os.Expand(ts.ReadFile(args[0]), ts.Getenv))
			},
			"flows": func(ts *testscript.TestScript, _ bool, args []string) {
				_, _ = io.WriteString(ts.Stdout(), hostOf(ts).Flows(args[0])+"\n")
			},
		},
	})
}

type hostKey struct{}

func hostOf(ts *testscript.TestScript) *agentlab.Host { return ts.Value(hostKey{}).(*agentlab.Host) }

func agent(ts *testscript.TestScript, _ bool, args []string) {
	h := hostOf(ts)
	map[string]func(){
		"start": func() { start(h) }, "launch": h.Agent.Start, "stop": h.Agent.Stop, "kill": h.Agent.Kill, "freeze": h.Agent.Freeze, "thaw": h.Agent.Thaw,
	}[args[0]]()
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit code %s, got %v", args[0], err)
	}
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	var out []byte
	defer func() { _, _ = ts.Stdout().Write(out) }()
	testlab.Eventually(scriptT{ts: ts}, "output that matches "+args[0], func() bool {
		out, _ = command(ts, args[1:]).Output()
		return pattern.Match(out)
	})
}

func command(ts *testscript.TestScript, args []string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = ts.MkAbs(".")
	for _, name := range []string{"OS_DEFAULT__STATE_PATH", "OVS_RUNDIR", "TERM", "NO_COLOR", "GORACE"} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	return cmd
}

// scriptT has a failed wait reported at its line of the script.
type scriptT struct {
	testlab.T
	ts *testscript.TestScript
}

func (scriptT) Helper()                             {}
func (t scriptT) Fatalf(format string, args ...any) { t.ts.Fatalf(format, args...) }

func terminal(ts *testscript.TestScript, _ bool, args []string) {
	columns, err := strconv.Atoi(args[0])
	ts.Check(err)
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	ts.Check(err)
	defer master.Close()
	fd := int(master.Fd())
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	ts.Check(errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: uint16(columns)})))
	slave, err := os.OpenFile("/dev/pts/"+strconv.Itoa(n), os.O_RDWR|unix.O_NOCTTY, 0)
	ts.Check(err)

	cmd := command(ts, args[1:])
	cmd.Stdout, cmd.Stderr = slave, slave
	ts.Check(errors.Join(cmd.Start(), slave.Close()))
	screen, _ := io.ReadAll(master) // It ends with an error once the program has gone.
	_ = cmd.Wait()
	_, _ = io.WriteString(ts.Stdout(), strings.ReplaceAll(string(screen), "\r\n", "\n"))
}

func guest(name string) testlab.Endpoint {
	return guests[slices.IndexFunc(guests, func(g testlab.Endpoint) bool { return g.Name == name })]
}

func edit(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(hostOf(ts).Path(args[0]))
	if !strings.Contains(text, args[1]) {
		ts.Fatalf("the file has no such text")
	}
	hostOf(ts).Write(args[0], strings.Replace(text, args[1], args[2], 1))
}

func forges(ts *testscript.TestScript, _ bool, args []string) {
	from := guest(args[0])
	if args[2] == "mac" {
		from.MAC = stray.MAC
	} else {
		from.IP = stray.IP
	}
	if hostOf(ts).Delivered(args[0], args[1], testlab.TCP(from, guest(args[1]), 80)) {
		ts.Fatalf("the segment arrived")
	}
}

func packets(ts *testscript.TestScript, _ bool, args []string) {
	reader, err := pcapgo.NewNgReader(strings.NewReader(ts.ReadFile(args[0])), pcapgo.DefaultNgReaderOptions)
	ts.Check(err)
	for {
		frame, _, options, err := reader.ReadPacketDataWithOptions()
		if errors.Is(err, io.EOF) {
			return
		}
		ts.Check(err)
		for _, layer := range gopacket.NewPacket(frame, reader.LinkType(), gopacket.Default).Layers() {
			fmt.Fprint(ts.Stdout(), layer.LayerType(), " ")
		}
		fmt.Fprintln(ts.Stdout(), options.Comments)
	}
}

func reaches(ts *testscript.TestScript, neg bool, args []string) {
	port, err := strconv.ParseUint(args[2], 10, 16)
	ts.Check(err)
	if hostOf(ts).Delivered(args[0], args[1], testlab.TCP(guest(args[0]), guest(args[1]), uint16(port))) == neg {
		ts.Fatalf("whether the segment arrived is %t", neg)
	}
}

func wellformed(ts *testscript.TestScript, _ bool, args []string) {
	text := []byte(ts.ReadFile("stdout"))
	if args[0] == "xml" {
		ts.Check(xml.Unmarshal(text, new(struct{})))
	} else if !json.Valid(text) {
		ts.Fatalf("the output is not JSON")
	}
}

func unpack(ts *testscript.TestScript, _ bool, args []string) {
	unzipped, err := gzip.NewReader(strings.NewReader(ts.ReadFile(args[0])))
	ts.Check(err)
	ts.Check(os.RemoveAll(ts.MkAbs("l2agent-bundle")))
	var all []byte
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		ts.Check(err)
		content, err := io.ReadAll(archive)
		path := ts.MkAbs(header.Name)
		ts.Check(errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)))
		all = append(all, content...)
	}
	ts.Check(os.WriteFile(ts.MkAbs("all"), all, 0o600))
}
