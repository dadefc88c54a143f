# scripts/package lays the files out in root/. There are no maintainer scripts, so nothing is started or enabled.
name: l2agent
version: ${PACKAGE_VERSION}
version_schema: none
release: 1
arch: ${GOARCH}
section: net
maintainer: ${MAINTAINER}
description: |
  L2 agent for Open vSwitch, with an OVN agent and an OVN monitor
  Replacements for Neutron's agents that read the same configuration files,
  and agentctl, which shows what they are doing.
overrides:
  deb:
    suggests: [openvswitch-switch]
  rpm:
    suggests: [openvswitch]
contents:
  - {src: root/bin/*, dst: /usr/bin/}
  - {src: root/default/*, dst: /etc/default/, type: config|noreplace}
  - {src: root/units/*, dst: /usr/lib/systemd/system/}
  - {src: root/man1/*, dst: /usr/share/man/man1/}
  - {src: root/man8/*, dst: /usr/share/man/man8/}
  - {src: root/bash/*, dst: /usr/share/bash-completion/completions/}
  - {src: root/completions/_agentctl, dst: /usr/share/zsh/vendor-completions/_agentctl, packager: deb}
  - {src: root/completions/_agentctl, dst: /usr/share/zsh/site-functions/_agentctl, packager: rpm}
  - {src: root/completions/agentctl.fish, dst: /usr/share/fish/vendor_completions.d/agentctl.fish}
  - {src: root/share, dst: /usr/share/l2agent, type: tree}
  - {src: root/doc, dst: /usr/share/doc/l2agent, type: tree}
