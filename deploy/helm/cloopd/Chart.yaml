apiVersion: v2
name: cloopd
description: A three-voter cloopd mesh, a namespace for its runs' Pods, and the controller for pools of runners
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
