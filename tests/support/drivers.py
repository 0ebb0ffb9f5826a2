"""Models of NVIDIA's driver: small libraries, built by the real gcc, with the calls that `probe` makes."""

import os
from functools import cache

from composer.diagnose.drivers import driver_findings
from composer.host.device import DeviceQuery
from tests.support import models
from tests.support.commands import command_in, run

_SOURCE = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
const char text[] = "%(text)s";
int cuDriverGetVersion(int *version) { *version = %(cuda)d; return 0; }
int cuInit(unsigned flags) { puts("a banner"); fflush(stdout); %(init)s }
int cuDeviceGetCount(int *count) { *count = %(count)d; return 0; }
int cuDeviceGet(int *device, int index) { *device = 10 + index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Model %%d", device); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? %(gpu)d / 10 : %(gpu)d %% 10;
    return 0;
}
"""
HANGS = "for (;;) pause();"
CRASHES = "*(volatile int *)0 = 1; return 0;"


@cache
def driver(init="return 0;", *, cuda=13000, count=1, text="", gpu=86):
    source = _SOURCE % {"init": init, "cuda": cuda, "count": count, "text": text, "gpu": gpu}
    return models._compile(source, ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"], (), (), "")


def installed(directory, version, content=None):
    """The files as a driver's package lays them out."""
    return {
        f"{directory}/libcuda.so.{version}": driver() if content is None else content,
        f"{directory}/libcuda.so.1": models.Link(f"libcuda.so.{version}"),
        f"{directory}/libcuda.so": models.Link("libcuda.so.1"),
    }


def stub():
    """Like NVIDIA's, it imports nothing."""
    return models.library("libcuda.so.1", defines="cuInit")


def opener():
    """A program that opens the driver as cudart does, and prints its path."""
    body = """void *dlopen(const char *, int); int dlinfo(void *, int, void *);
    struct { void *address; char *name; } *map;
    void *driver = dlopen("libcuda.so.1", 1);
    puts(driver && !dlinfo(driver, 2, &map) ? map->name : "no driver");
    return !driver;"""
    return models.program(body)


def for_another_machine(library):
    return library[:18] + (243).to_bytes(2, "little") + library[20:]  # RISC-V


def nvcc(version, compiling="exit 0"):
    """A model of nvcc or ptxas."""
    banner = f"tools, release {version.rpartition('.')[0]}, V{version}"
    return f'#!/bin/sh\n[ "$1" = --version ] || {{ {compiling}; }}\necho "{banner}"\n'


def driver_problems(found, release=(), cuda=()):
    findings = driver_findings(found, DeviceQuery("no GPU", cuda=cuda), release)
    return {finding.code: finding for finding in findings if finding.severity != "note"}


def available(answers):
    assert list(answers) == ["toolkit", "driver", "device"]
    assert all(answer["reason"] for answer in answers.values())
    return {name for name, answer in answers.items() if answer["available"]}


def paste(hint, monkeypatch):
    """Run the command at the end of a hint in sh, and keep the variables that it leaves."""
    printed = run("/bin/sh", "-euc", f"{command_in(hint)}\n/usr/bin/env -0").stdout
    after = dict(entry.split("=", 1) for entry in printed.split("\0") if entry)
    for name in os.environ.keys() - after.keys():
        monkeypatch.delenv(name)
    for name, value in after.items():
        monkeypatch.setenv(name, value)
