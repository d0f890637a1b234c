package devnet

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// Only a scenario that has failed waits so long, even on a loaded machine.
const patience = 15 * time.Minute

// process is a child of the test. Every run of one program adds to the same log.
type process struct {
	*exec.Cmd
	log   logReader
	ended chan struct{}
}

// logReader reads what was written to a log after the reader was made.
type logReader struct {
	path  string
	start int64
}

func (n *network) logFromNow(name string) logReader {
	reader := logReader{path: filepath.Join(n.folder, name+".log")}
	if file, err := os.Stat(reader.path); err == nil {
		reader.start = file.Size()
	}
	return reader
}

func (r logReader) text() string {
	all, _ := os.ReadFile(r.path)
	return string(all[r.start:])
}

func (r logReader) has(text string) bool { return strings.Contains(r.text(), text) }

// command is one of the programs in the network's own bin folder.
func (n *network) command(program string, arguments ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(n.folder, "bin", program), arguments...)
	command.Dir = n.folder
	command.Env = append(os.Environ(), n.environment...)
	// A test that is killed runs no clean-up.
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

func (n *network) start(logName string, command *exec.Cmd) *process {
	p := &process{Cmd: command, log: n.logFromNow(logName), ended: make(chan struct{})}
	log, err := os.OpenFile(p.log.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	require.NoError(n.t, err)
	defer log.Close()
	command.Stdout = log
	command.Stderr = log
	require.NoError(n.t, command.Start())
	go func() {
		_ = command.Wait()
		close(p.ended)
	}()
	n.processes = append(n.processes, p)
	return p
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	_ = p.Process.Kill()
	<-p.ended
}

// end sends the signal, and returns the exit status.
func (n *network) end(p *process, signal syscall.Signal) int {
	n.t.Helper()
	require.NoError(n.t, p.Process.Signal(signal))
	n.until(filepath.Base(p.Path)+" has ended", p.hasEnded)
	return p.ProcessState.ExitCode()
}

// until waits, and then logs what it waited for.
func (n *network) until(what string, isSo func() bool) {
	n.t.Helper()
	n.quietlyUntil(what, isSo)
	n.t.Logf("%4.0f s: %s", time.Since(n.began).Seconds(), what)
}

func (n *network) quietlyUntil(what string, isSo func() bool) {
	n.t.Helper()
	began := time.Now()
	for !isSo() {
		require.Less(n.t, time.Since(began), patience, "still waiting until %s", what)
		time.Sleep(250 * time.Millisecond)
	}
}

// untilRunning is until, for something that cannot happen once the process has ended.
func (n *network) untilRunning(p *process, what string, isSo func() bool) {
	n.t.Helper()
	n.until(what, func() bool {
		require.False(n.t, p.hasEnded(), "it ended before %s; see %s", what, p.log.path)
		return isSo()
	})
}

func freePort() int {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// refusingAddress is a port that the test holds and never listens on.
func (n *network) refusingAddress() string {
	socket := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
	n.t.Cleanup(func() { _ = syscall.Close(socket) })
	require.NoError(n.t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	return loopback(must(syscall.Getsockname(socket)).(*syscall.SockaddrInet4).Port)
}

// must is for calls that fail only if the test's own set-up is broken.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
